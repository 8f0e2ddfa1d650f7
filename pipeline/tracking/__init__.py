"""MLflow. Only the driver talks to it, and it never decides what runs."""
