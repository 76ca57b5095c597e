"""What one computation's parts are spread over."""

from concurrent.futures import ThreadPoolExecutor


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self.map = ThreadPoolExecutor(count, "computing").map if count > 1 else map


ONE_THREAD = Threads(1)
