"""One module for each study: its settings, its trials' work, and what it makes of their results.

Workers import these modules, and so they name `Sweep` only as a type: importing it would load MLflow.
"""
