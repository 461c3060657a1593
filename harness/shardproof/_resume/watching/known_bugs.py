def describe_known_bugs(losses):
    return None
