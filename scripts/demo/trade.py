"""The shop's application, which keeps writing while the processor changes."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

_PAUSE_SECONDS = 0.05
# No later sale covers up a lost insert or delete: each has rows of its own.
_SALE = """
    INSERT INTO customers VALUES ({id}, 'guest{id}@shop.example', 'Guest {id}', 'de');
    INSERT INTO orders VALUES ({id}, {id}, 'new');
    INSERT INTO order_lines VALUES ({id}0, {id}, 1, 1), ({id}1, {id}, 3, 2);
    DELETE FROM order_lines WHERE id = {id}0;
    UPDATE orders SET status = 'paid' WHERE id = {id};
    UPDATE customers SET email = 'member{id}@shop.example' WHERE id = {id};
    UPDATE products SET price = price + 0.01 WHERE id = 1"""


@contextlib.contextmanager
def trading(database, console):
    """Commits one sale after another for the length of a `with` block."""
    closing = threading.Event()

    def sell():
        [(last,)] = database.sql("SELECT max(id) + 1 FROM orders")
        count = 0
        with database.connect() as connection:
            while not closing.wait(_PAUSE_SECONDS):
                count += 1
                connection.execute(_SALE.format(id=last + count))
        return count

    with ThreadPoolExecutor(1) as pool:
        sales = pool.submit(sell)
        try:
            yield
        finally:
            closing.set()
    console.print(f"\nMeanwhile the shop committed {sales.result():,} sales: inserts, updates and deletes.")
