"""The demo's story. A step is a function of the stage, and its docstring is its heading."""

from scripts.demo.stage import FOLDER
from scripts.demo.trade import trading


def snapshot(stage):
    """A deploy to redis-di serve copies the shop from PostgreSQL to Redis"""
    stage.database.sql((FOLDER / "shop.sql").read_text())
    stage.run("redis-di deploy --dir pipeline")
    stage.show_arrivals()


def inserts(stage):
    """Inserts arrive; an order line lands inside its order's JSON document"""
    stage.change(
        "INSERT INTO products VALUES (3, 'Mug', 6.90)",
        "INSERT INTO order_lines VALUES (11, 1, 3, 4)",
    )


def updates(stage):
    """Updates arrive; a key made from a changed column moves"""
    stage.change(
        "UPDATE products SET price = 19.99 WHERE id = 1",
        "UPDATE orders SET status = 'paid' WHERE id = 1",
        "UPDATE customers SET email = 'orders@acme.example' WHERE id = 1",
    )


def deletes(stage):
    """Deletes arrive"""
    stage.change(
        "DELETE FROM order_lines WHERE id = 10",
        "DELETE FROM products WHERE id = 2",
    )
    stage.compare()


def prove(stage):
    """Someone edits a key in Redis; verify finds it, explain tells why, and a repair mends it"""
    stage.damage("HSET", "products:id:1", "price", "0.01")
    stage.run("redis-di verify", status=1)
    stage.run("redis-di explain products:id:1", status=1)
    stage.run("redis-di verify --repair")
    stage.compare()


def migrate(stage):
    """The pipeline moves to Flink while the shop keeps selling"""
    with trading(stage.database, stage.console):
        stage.run("rdi-migrate classic-to-flink --dir pipeline --yes")
    stage.compare()


def roll_back(stage):
    """And back to the classic processor, still selling"""
    with trading(stage.database, stage.console):
        stage.run("rdi-migrate rollback --dir pipeline --yes")
    stage.compare()


SYNC = [snapshot, inserts, updates, deletes, prove]
MIGRATION = [migrate, roll_back]
