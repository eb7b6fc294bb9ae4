"""Speed, memory and fault benchmarks. Run each as `python -m benchmarks.NAME` from the checkout."""
