"""What Drainline is compared with. Each peer counts a session's turns and echoes their body."""
