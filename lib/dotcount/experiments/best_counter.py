def best_counter(scale: str) -> list:
    return []
