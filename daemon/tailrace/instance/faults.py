"""Refusals, under the names that DMS gives them."""

from tailrace.model.errors import ActionNeeded


class Fault(ActionNeeded):
    code: str


class NotFound(Fault):
    code = "ResourceNotFoundFault"


class AlreadyExists(Fault):
    code = "ResourceAlreadyExistsFault"


class InvalidState(Fault):
    code = "InvalidResourceStateFault"


class QuotaExceeded(Fault):
    code = "ResourceQuotaExceededFault"


class CannotStore(Fault):
    code = "StorageQuotaExceededFault"


class InvalidValue(Fault):
    code = "InvalidParameterValueException"


class InvalidCombination(Fault):
    code = "InvalidParameterCombinationException"


class InvalidCertificate(Fault):
    code = "InvalidCertificateFault"


class Malformed(Fault):
    code = "SerializationException"


class UnknownOperation(Fault):
    code = "UnknownOperationException"


class Unsigned(Fault):
    code = "MissingAuthenticationTokenException"


class UnknownKey(Fault):
    code = "UnrecognizedClientException"


class BadSignature(Fault):
    code = "InvalidSignatureException"
