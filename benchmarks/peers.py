"""What users write today: topic in, topic out, at least once, in the same JSON.

    python peers.py PEER BROKER NAME TRAINING_FILE [FORMAT REGISTRY_URL]

It imports nothing of stream_nb, and only the libraries that the chosen peer uses.
"""

# ruff: noqa: PLC0415

import json
import sys
import time
from pathlib import Path

peer, broker, name, training_file, *framing = sys.argv[1:]
QUERIES, PREDICTIONS = f"{name}.queries", f"{name}.predictions"
events = [json.loads(line) for line in Path(training_file).read_text().splitlines()]


def river_answerer():
    from river import feature_extraction, naive_bayes

    bag = feature_extraction.BagOfWords(lowercase=False, strip_accents=False, tokenizer=str.split).transform_one
    model = naive_bayes.MultinomialNB()
    for event in events:
        model.learn_one(bag(event["text"]), event["label"])

    def answer(query):
        ranked = sorted(model.predict_proba_one(bag(query["text"])).items(), key=lambda pair: -pair[1])[:5]
        return {"id": query["id"], "label": ranked[0][0], "probability": ranked[0][1], "probabilities": dict(ranked)}

    return answer


def with_river():
    import msgspec

    answer = river_answerer()
    return lambda values: (msgspec.json.encode(answer(msgspec.json.decode(value))) for value in values)


def confluents_deserializer(kind, url):
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.serialization import SerializationContext

    context = SerializationContext(QUERIES, "value")
    if kind == "avro":
        from confluent_kafka.schema_registry.avro import AvroDeserializer

        from_avro = AvroDeserializer(SchemaRegistryClient({"url": url}))
        return lambda value: from_avro(value, context)

    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
    from google.protobuf import descriptor_pool, message_factory

    file = descriptor_pool.Default().AddSerializedFile(Path(training_file).with_name("query.descriptor").read_bytes())
    # Given the message's class it needs no registry, which is its quickest way.
    from_protobuf = ProtobufDeserializer(message_factory.GetMessageClass(file.message_types_by_name["Query"]))

    def decode(value):
        message = from_protobuf(value, context)
        return {"id": message.id, "text": message.text}

    return decode


def with_scikit_learn():
    import msgspec
    import numpy as np
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB

    vectoriser = CountVectorizer(analyzer=str.split)
    model = MultinomialNB().fit(vectoriser.fit_transform([e["text"] for e in events]), [e["label"] for e in events])
    decode, encode, classes = (
        confluents_deserializer(*framing) if framing else msgspec.json.Decoder().decode,
        msgspec.json.Encoder().encode,
        model.classes_.astype(object),
    )

    def answer(values):
        queries = list(map(decode, values))
        probabilities = model.predict_proba(vectoriser.transform([query["text"] for query in queries]))
        order = np.argsort(-probabilities, axis=1)[:, :5]
        rows = zip(queries, classes[order].tolist(), np.take_along_axis(probabilities, order, 1).tolist(), strict=True)
        return [
            encode(
                {
                    "id": query["id"],
                    "label": labels[0],
                    "probability": best[0],
                    "probabilities": dict(zip(labels, best)),
                }
            )
            for query, labels, best in rows
        ]

    return answer


def kafka_python_loop(transform):
    import kafka

    common = {"bootstrap_servers": broker, "metrics_enabled": False}
    consumer = kafka.KafkaConsumer(
        QUERIES,
        group_id=name,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        max_poll_records=100_000,
        fetch_max_bytes=2**22,
        **common,
    )
    producer, due = kafka.KafkaProducer(batch_size=2**19, **common), 0
    while True:
        for records in consumer.poll(10 if consumer.assignment() and due else 5000).values():
            for record, value in zip(records, transform([record.value for record in records]), strict=True):
                producer.send(PREDICTIONS, value, record.key)
            if time.monotonic() > due:
                due = -1
        if due == -1:
            producer.flush()
            consumer.commit()
            due = time.monotonic() + 1


def confluent_loop(transform):
    import confluent_kafka

    common = {"bootstrap.servers": broker, "socket.nagle.disable": True}
    consumer = confluent_kafka.Consumer(
        common
        | {"group.id": name, "auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.queue.backoff.ms": 5}
    )
    producer = confluent_kafka.Producer(
        common
        | {
            "linger.ms": 1,
            "enable.idempotence": True,
            "queue.buffering.max.messages": 0,
            "delivery.report.only.error": True,
        }
    )
    consumer.subscribe([QUERIES])
    due = 0
    while True:
        if (first := consumer.poll(0.5)) is None:
            continue
        messages = [first, *consumer.consume(10_000, 0)]
        for message, value in zip(messages, transform([message.value() for message in messages]), strict=True):
            producer.produce(PREDICTIONS, value, message.key())
        if time.monotonic() > due:
            producer.flush()
            consumer.commit(asynchronous=False)
            due = time.monotonic() + 1


def clickhouse():
    """A Kafka table, a NAIVE_BAYES dictionary and a second Kafka table. chdb runs no materialised view by itself."""
    from chdb import session

    labels = sorted({event["label"] for event in events})
    numbered = Path(training_file).with_name("numbered.jsonl")
    numbered.write_text("".join(json.dumps([e["text"], labels.index(e["label"])]) + "\n" for e in events))
    kafka = f"ENGINE = Kafka SETTINGS kafka_broker_list = '{broker}', kafka_group_name = '{name}'"
    kafka += ", kafka_format = 'JSONEachRow'"
    database = session.Session(str(Path(training_file).with_name("clickhouse")))
    for statement in (
        "SET stream_like_engine_allow_direct_select = 1, output_format_json_quote_64bit_integers = 0",
        "CREATE TABLE counts (ngram String, class_id UInt32, count UInt64) ENGINE = Memory AS "
        "SELECT arrayJoin(naiveBayesNgrams(text, 1, 'token')) AS ngram, class_id, count() AS count "
        f"FROM file('{numbered}', JSONCompactEachRow, 'text String, class_id UInt32') GROUP BY ALL",
        "CREATE DICTIONARY model (ngram String, class_id UInt32, count UInt64) PRIMARY KEY ngram "
        "SOURCE(CLICKHOUSE(TABLE 'counts')) "
        "LAYOUT(NAIVE_BAYES(class_attribute 'class_id' n 1 mode 'token')) LIFETIME(0)",
        f"CREATE TABLE queries (id UInt64, text String) {kafka}, kafka_topic_list = '{QUERIES}', "
        "kafka_commit_on_select = 1, kafka_max_block_size = 65536",
        "CREATE TABLE predictions (_key String, id UInt64, label String, probability Float64, "
        f"probabilities Map(String, Float64)) {kafka}, kafka_topic_list = '{PREDICTIONS}'",
    ):
        database.query(statement)
    names = "[" + ", ".join("'" + label.replace("'", "''") + "'" for label in labels) + "]"
    while True:
        database.query(
            "INSERT INTO predictions WITH arraySlice(naiveBayesClassifierWithAllProbs('model', text), 1, 5) AS best "
            f"SELECT _key, id, {names}[best[1].1 + 1], best[1].2, "
            f"mapFromArrays(arrayMap(pair -> {names}[pair.1 + 1], best), best.2) FROM queries"
        )


{
    "kafka-python, copying only": lambda: kafka_python_loop(list),
    "kafka-python with river": lambda: kafka_python_loop(with_river()),
    "confluent, copying only": lambda: confluent_loop(list),
    "confluent with scikit-learn": lambda: confluent_loop(with_scikit_learn()),
    "confluent's deserializer with scikit-learn": lambda: confluent_loop(with_scikit_learn()),
    "ClickHouse": clickhouse,
}[peer]()
