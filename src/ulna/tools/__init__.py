"""What the diagnosing commands do: verify, inspect, measure peaks, and advise on drivers."""
