"""`--mode=plan`: compiles the step for a TPU that is not there, and says whether it fits."""
