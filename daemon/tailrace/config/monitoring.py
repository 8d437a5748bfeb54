"""The settings for logs and metrics."""

from tailrace.config.document import Choice, Document


class Severity(Choice):
    ERROR = "LOGGER_SEVERITY_ERROR"
    WARNING = "LOGGER_SEVERITY_WARNING"
    INFO = "LOGGER_SEVERITY_INFO"
    DEFAULT = "LOGGER_SEVERITY_DEFAULT"
    DEBUG = "LOGGER_SEVERITY_DEBUG"
    DETAILED_DEBUG = "LOGGER_SEVERITY_DETAILED_DEBUG"


class LogComponent(Document):
    id: str = ""
    severity: Severity = Severity.DEFAULT


class Logging(Document):
    ignored = "EnableLogging EnableLogContext CloudWatchLogGroup CloudWatchLogStream DeleteTaskLogs"

    log_components: tuple[LogComponent, ...] = ()

    @property
    def debug(self) -> bool:
        verbose = (Severity.DEBUG, Severity.DETAILED_DEBUG)
        return any(component.severity in verbose for component in self.log_components)


class Monitoring(Document):
    """Keys of the `Tailrace` section."""
