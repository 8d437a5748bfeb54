"""What every rule of the table mappings has."""

from pydantic import AliasGenerator, ConfigDict

from tailrace.config.document import Document


class MappingDocument(Document):
    model_config = ConfigDict(
        alias_generator=AliasGenerator(validation_alias=lambda name: name.replace("_", "-"))
    )
