"""The properties of Debezium's MongoDB connector."""

from rdi.collector.debezium.connector import Properties, literal
from rdi.collector.debezium.tls import Tls
from rdi.pipeline.sources import MongoConnection, Source


def properties(source: Source, stores: Tls) -> Properties:
    connection = source.connection
    assert isinstance(connection, MongoConnection)
    databases = source.databases or list(filter(None, [connection.database]))
    prefix = f"{databases[0]}." if len(databases) == 1 else ""
    own = {
        "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
        "mongodb.connection.string": connection.connection_string.get_secret_value(),
        "mongodb.user": connection.user,
        "mongodb.password": connection.password.get_secret_value() if connection.password else None,
        "mongodb.ssl.enabled": "true" if stores.files else None,
        "database.include.list": ",".join(map(literal, databases)),
        "collection.include.list": ",".join(
            literal(prefix + name.removeprefix(prefix)) for name in source.tables
        ),
        **stores.truststore("mongodb.ssl.truststore", "mongodb.ssl.truststore.password"),
        **stores.keystore("mongodb.ssl.keystore", "mongodb.ssl.keystore.password"),
    }
    return {name: value for name, value in own.items() if value}
