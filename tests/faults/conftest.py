PROMPT = {"ErrorBehavior": {"RecoverableErrorInterval": 0.1, "RecoverableErrorThrottlingMax": 0.5}}


def wait_for_head(task, source):
    """Until the running task has applied all that the source has logged so far."""

    def ordinal(position):
        file, offset = position.split(":")
        return file, int(offset)

    file, offset = ordinal(source.server.log_position())

    def reached(status):
        at = ordinal(status["position"] or ":0")
        return status["phase"] == "streaming" and at[0][:-6] == file[:-6] and at >= (file, offset)

    return task.wait_for_status(reached, what="the task to reach the source's head")
