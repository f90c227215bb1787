"""What a process tells the outside about itself: logs, traces, metrics and probes."""
