"""The rule by which a consumer gets each image's label from the results and the class events."""


def fold(results, events, source=lambda result: result["id"]):
    latest = {}
    for result in results:
        held = latest.setdefault(source(result), result)
        if result["revision"] > held["revision"]:
            latest[source(result)] = result
    names = {result["class_id"]: result["label"] for result in latest.values()}
    # Of a class's events, only the last counts.
    last = {event["class_id"]: event for event in events}

    def label(class_id):
        if (event := last.get(class_id)) is None:
            return names.get(class_id)
        if event["kind"] in ("merged", "retired"):
            return label(event["other_id"])
        return event["name"]

    return {key: label(result["class_id"]) for key, result in latest.items()}
