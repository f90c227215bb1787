"""The control topic: its commands, and their fold into settings, workers and the policy."""
