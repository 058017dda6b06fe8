"""The job's records: a whole batch as bytes, beside the name of its stream, which Flink routes by."""

import msgspec

from rdi.store.lease import Ownership
from rdi.transform.batch import Batch, Prepared

Message = tuple[str, bytes]


class Parcel(msgspec.Struct):
    ownership: Ownership
    number: int  # in its stream and term
    batch: msgspec.Raw  # the writer needs the entries only for rejections, so they travel on unopened
    prepared: Prepared | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Parcel).decode
_decode_batch = msgspec.msgpack.Decoder(Batch).decode


def of_batch(ownership: Ownership, number: int, batch: Batch) -> Message:
    return batch.stream, _encode({"ownership": ownership, "number": number, "batch": batch})


def of_prepared(parcel: Parcel, prepared: Prepared) -> Message:
    batch = prepared.batch
    prepared.batch = msgspec.structs.replace(batch, keys=[], values=batch.values[:1])  # it tells the lag
    parcel.prepared = prepared
    return prepared.batch.stream, _encode(parcel)


def opened(message: Message) -> Parcel:
    return _decode(message[1])


def batch_in(parcel: Parcel) -> Batch:
    return _decode_batch(parcel.batch)
