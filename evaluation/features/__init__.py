"""The pretrained networks whose features some metrics compare."""
