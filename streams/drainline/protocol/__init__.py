"""The rules, as pure code: no I/O, clock, thread or asyncio. Times are arguments, in epoch ms."""
