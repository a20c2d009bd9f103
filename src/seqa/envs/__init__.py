"""dm_control as Gymnasium environments, in every mode of the benchmark."""
