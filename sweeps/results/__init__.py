"""What is made of the trials' results: fronts, plots, pages and dashboards."""
