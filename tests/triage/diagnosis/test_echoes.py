"""Values that an error quotes apart from their field's name."""

import json

import pydantic
import pytest

from triage.diagnosis.diagnose import diagnose
from triage.diagnosis.masking import DEFAULT_MASKER, MASK, Masker
from triage.diagnosis.types import Error

JACKSON = 'Cannot deserialize value of type `int` from String "VALUE": not a valid `int` value'
CHAIN = '\n at [Source: REDACTED; line: 1] (through reference chain: a.Order["user"]->a.User["FIELD"])'
NAMED = [
    "Field error in object 'signup' on field 'FIELD': rejected value [VALUE]; codes [Size.signup]",
    "on field 'users[0].FIELD': rejected value [VALUE]; codes [typeMismatch]; For input string: \"VALUE\"",
    "on field 'FIELD': rejected value [VALUE",
    "1 validation error for Signup\nFIELD\n  Too short [type=too_short, input_value=VALUE, input_type=str]",
    "1 validation error for Signup user.FIELD.str   Too short [type=x, input_value=VALUE, input_type=str]",
    '"FIELD" with value "VALUE" fails to match the required pattern: /^a$/',
    "User validation failed: FIELD: Path `FIELD` (`VALUE`) is shorter than the minimum allowed length (8).",
    "Path `FIELD` (`VALUE`, length 3) is shorter",
    "FIELD: Validator failed for path `FIELD` with value `VALUE`",
    'Cast to Number failed for value "VALUE" (type string) at path "FIELD"',
    "[Violation{propertyPath=FIELD, rootBeanClass=class a.Signup, invalidValue=VALUE}]",
    "[Violation{invalidValue=VALUE, propertyPath=FIELD}]",
    JACKSON + CHAIN,
    f"JSON parse error: {JACKSON}; nested exception is InvalidFormatException: {JACKSON}{CHAIN}",
    "no String-argument constructor to deserialize from String value ('VALUE')" + CHAIN,
    "DETAIL:  Key (FIELD)=(VALUE) already exists.",
    'Key (shop_id, lower(FIELD::text))=(VALUE) is not present in table "users".',
    "Duplicate entry 'VALUE' for key 'users.users_FIELD_unique'",
    "Incorrect integer value: 'VALUE' for column 'FIELD' at row 1",
    "would be truncated in table 'shop.users', column 'FIELD'. Truncated value: 'VALUE'.",
    "(SQL: insert into `users` (`id`, `FIELD`) values (VALUE))",
    "The value 'VALUE' is not valid for FIELD.",
    "Value 'VALUE' at 'user.FIELD' failed to satisfy constraint: Member must not be empty",
    "Invalid type for parameter FIELD, value: VALUE, type: <class 'int'>",
    'Variable "$input" got invalid value VALUE at "input.FIELD"; Expected type "Int".',
    'O:4:"User":2:{s:8:"FIELD";s:9:"VALUE";s:2:"id";i:7;}',
    'Content-Disposition: form-data; name="FIELD"\r\n\r\nVALUE\r\n--boundary',
]
UNNAMED = [
    "[SQL: INSERT INTO users values (%s, %s)]\n[parameters: VALUE]\n(Background on this error at: x)",
    "[parameters: VALUE",
    "DETAIL:  Failing row contains (VALUE).\n\tat a.B.c(B.java:1)",
    "Failing row contains (VALUE\n\tat a.B.c(B.java:1)",
    f"JSON parse error: {JACKSON}",
]


def filled(form, field, value):
    return form.replace("FIELD", field).replace("VALUE", value)


@pytest.mark.parametrize("form", NAMED + UNNAMED)
def test_a_quoted_secret_is_masked_and_the_rest_is_kept(form):
    masked = filled(form, "password", MASK)
    for secret in ("batterystaple", "a] b) c} d\"e'f`g, h", MASK):
        assert DEFAULT_MASKER.text(filled(form, "password", secret)) == masked
    text = filled(form, "password", "batterystaple")
    assert "battery" not in diagnose(Error("Invalid", text)).title
    assert "battery" not in DEFAULT_MASKER.text(json.dumps({"error": text}))


@pytest.mark.parametrize("form", NAMED)
def test_a_quoted_id_stays_searchable_until_an_admin_masks_its_field(form):
    text = filled(form, "reference", "ORD-17")
    assert DEFAULT_MASKER.text(text) == text
    if "Duplicate" not in form and ".str" not in form:  # there the field is only a part of the name
        assert "ORD-17" not in Masker(extra=["reference"]).text(text)


@pytest.mark.parametrize("form", [form for form in NAMED if not form.endswith("[VALUE")])
def test_each_of_several_values_goes_by_its_own_field(form):
    fields = [("order_id", "ORD-17"), ("token", "batterystaple"), ("sku", "SKU-18")]
    masked = DEFAULT_MASKER.text("\n".join(filled(form, *field) for field in fields))
    assert [value in masked for _, value in fields] == [True, False, True]


def test_that_a_secret_was_null_stays_visible():
    text = filled(NAMED[0], "password", "null")
    assert DEFAULT_MASKER.text(text) == text


@pytest.mark.parametrize(
    "given",
    [
        {"order": "ORD-17", "password": "correcthorse"},
        {"note": "long enough to lose its middle", "password": "correcthorsecorrecthorse"},
    ],
)
def test_what_pydantic_really_prints_loses_its_secret(given):
    class Signup(pydantic.BaseModel):
        order: int
        password: str = pydantic.Field(min_length=40)

    with pytest.raises(pydantic.ValidationError) as raised:
        Signup(**given)
    masked = DEFAULT_MASKER.text(str(raised.value))
    assert "horse" not in masked and given.get("order", "Field required") in masked
