"""Every metric, model, wrapper and diagnosis beside its peer, through each interface, small and large.

python -m benchmarks.wide                      everything, the worst ratios first
python -m benchmarks.wide "ridge|rmse"         the cases whose names match
python -m benchmarks.wide --size small --scale 3   other sizes than those that were tuned to
"""
