"""The workspace's registry of models."""


class Models:
    def __init__(self, service):
        self._service = service

    def routes(self):
        return {}
