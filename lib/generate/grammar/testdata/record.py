"""Writes pydantic_schema.json: python record.py > pydantic_schema.json"""
import datetime, decimal, enum, json, uuid
from typing import Annotated, Literal, Optional, Union
from pydantic import BaseModel, Field, HttpUrl


class Size(str, enum.Enum):
    small = "small"
    large = "large"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    friend: Optional["Dog"] = None


class Order(BaseModel):
    """An order."""

    id: uuid.UUID
    code: str = Field(pattern=r"^[A-Z]{2}-\d+$", max_length=6, description="Ours")
    day: datetime.date
    at: datetime.datetime
    site: HttpUrl
    price: decimal.Decimal
    share: float = Field(gt=0, lt=1)
    size: Size = Size.small
    sizes: set[Size]
    pet: Annotated[Union[Cat, Dog], Field(discriminator="kind")]
    pair: tuple[int, bool]
    counts: dict[str, int]


print(json.dumps(Order.model_json_schema(), indent=1))
