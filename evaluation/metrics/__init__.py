"""One file for each metric. `base.Metric` is their interface, and `registry` names them."""
