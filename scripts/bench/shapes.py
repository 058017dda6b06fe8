"""Seeded rows of several tables. Each has an `id`, which the workload fills in."""

import functools
import json
import random
import string
import uuid
from collections.abc import Callable
from typing import NamedTuple

COUNTRIES = ["br", "de", "eg", "fr", "gr", "in", "jp", "ua", "us", "vn"]
_TEXT = (
    "Straße naïve façade Ærø łódź señor Москва привіт Αθήνα 東京 数据库 서울 مرحبا שלום नमस्ते 🙂 "
    'the of order late parcel thanks 50% "quoted" back\\slash two\nlines'
)
_WORDS = _TEXT.split(" ")


class Shape(NamedTuple):
    make_row: Callable  # of a seeded generator and the row's number
    distinct: int = 2000


@functools.cache
def rows_of(shape):
    seeded = random.Random(shape.make_row.__name__)
    return [shape.make_row(seeded, number) for number in range(shape.distinct)]


def _letters(seeded, length):
    return "".join(seeded.choices(string.ascii_lowercase, k=length))


def _prose(seeded, words):
    return " ".join(seeded.choices(_WORDS, k=words))


def _uuid(seeded):
    return str(uuid.UUID(int=seeded.getrandbits(128), version=4))


def _money(seeded):
    return f"{seeded.randrange(10**6) / 100:.2f}"


def _instant(seeded):
    return f"2026-01-01T00:00:00.{seeded.randrange(10**6):06}Z"


def _order(seeded, number):
    text = functools.partial(_letters, seeded)
    return {
        "reference": _uuid(seeded),
        "customer_id": seeded.randrange(10**9),
        "first_name": text(12),
        "last_name": text(16),
        "email": f"{text(28)}@example.com",
        "street": text(60),
        "city": text(24) + "é",
        "country": text(2),
        "product": text(60),
        "description": text(60),
        "status": "cancelled" if number % 10 == 0 else seeded.choice(["new", "paid", "shipped"]),
        "quantity": seeded.randrange(1, 100),
        "price": _money(seeded),
        "weight": seeded.randrange(10**5) / 1000,
        "is_gift": seeded.random() < 0.5,
        "ordered_on": seeded.randrange(19_000, 21_000),
        "updated_at": _instant(seeded),
        "coupon": text(12) if seeded.random() < 0.5 else None,
        "internal_note": text(60),
    }


def _reading(seeded, _):
    return {
        "sensor": f"s-{seeded.randrange(1000):03}",
        "taken_at": 1767225600000000 + seeded.randrange(10**11),
        "celsius": seeded.randrange(-4000, 6000) / 100,
        "battery": seeded.randrange(101),
        "ok": seeded.random() < 0.9,
    }


def _account(seeded, _):
    settings = {"theme": _letters(seeded, 5), "alerts": seeded.sample(range(50), 4)}
    return {
        "token": _uuid(seeded),
        "login": _letters(seeded, seeded.randrange(4, 20)),
        "name": _prose(seeded, 2),
        "country": seeded.choice(COUNTRIES),
        "team_id": seeded.randrange(100),
        "balance": _money(seeded),
        "points": seeded.randrange(10**6),
        "external_id": seeded.getrandbits(63),
        "verified": seeded.random() < 0.7,
        "settings": json.dumps(settings),
        "bio": _prose(seeded, seeded.randrange(10, 90)),
        "seen_at": _instant(seeded),
    }


def _flawed_account(seeded, number):
    return _account(seeded, number) | ({"login": number} if number % 10 == 0 else {})


def _survey(seeded, _):
    answers = [
        lambda: seeded.randrange(10),
        lambda: _prose(seeded, 2),
        lambda: seeded.randrange(10**4) / 100,
        lambda: _letters(seeded, 8),
    ]
    return {f"answer_{n}": answers[n % 4]() if seeded.random() < 0.3 else None for n in range(59)}


def _review(seeded, _):
    return {
        "author": _prose(seeded, 2),
        "título": _prose(seeded, 6),
        "body": _prose(seeded, seeded.randrange(40, 150)),
        "reply": _prose(seeded, 20) if seeded.random() < 0.3 else None,
        "stars": seeded.randrange(1, 6),
        "posted_at": _instant(seeded),
    }


def _article(seeded, _):
    return {"title": _prose(seeded, 8), "body": _prose(seeded, 8000), "image": _letters(seeded, 30_000)}


ORDERS = Shape(_order, 10_000)
READINGS = Shape(_reading)
ACCOUNTS = Shape(_account)
FLAWED_ACCOUNTS = Shape(_flawed_account)  # every tenth login is a number
SURVEYS = Shape(_survey)
REVIEWS = Shape(_review)
ARTICLES = Shape(_article, 50)
