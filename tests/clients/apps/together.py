def meet():
    """Waits until the other tenant's program has come as far."""
    print("meet", flush=True)
    input()
