"""The commands of dataset_tool.py. None of them needs TensorFlow."""
