package agent

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
)

const (
	dateTime = "date-time"
	// maxInteger is the greatest whole number that a float64 holds exactly.
	maxInteger = 1<<53 - 1
	// holdsJSON, in the description of a string, lets a caller give that JSON unquoted.
	holdsJSON = "as JSON"
)

// schemaFor panics on a type that has no schema, as the SDK does.
func schemaFor[T any]() *jsonschema.Schema {
	schema, err := jsonschema.For[T](&jsonschema.ForOptions{
		TypeSchemas: map[reflect.Type]*jsonschema.Schema{
			reflect.TypeFor[time.Time](): {Type: "string", Format: dateTime},
		},
	})
	if err != nil {
		panic(err)
	}
	simplify(schema)
	return schema
}

// simplify leaves out what some model providers reject: a list as a type, which
// here always adds null, and an object without properties.
func simplify(schema *jsonschema.Schema) {
	if schema.Types != nil {
		schema.Type, schema.Types = schema.Types[len(schema.Types)-1], nil
	}
	if schema.Type == "object" && schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{}
	}
	if schema.Items != nil {
		simplify(schema.Items)
	}
	for _, property := range schema.Properties {
		simplify(property)
	}
}

// decodeArguments reads any tool's arguments into in. Clients and models often
// quote a number or a list, or leave the quotes off a string, so each value is
// first respelt as its schema has it. Checking the values is left to the tool.
func decodeArguments(schema *jsonschema.Schema, arguments jsontext.Value, in any) error {
	if len(arguments) == 0 || arguments.Kind() == jsontext.KindNull {
		arguments = jsontext.Value("{}")
	}
	if !arguments.IsValid() {
		return errors.New("the arguments repeat a name, or hold text that is not Unicode")
	}
	respelt, err := respell(schema, "the arguments", arguments)
	if err != nil {
		return err
	}
	return jsondoc.Unmarshal(respelt, in)
}

// respell returns the value of the argument name in the type that schema gives it.
func respell(schema *jsonschema.Schema, name string, value jsontext.Value) (jsontext.Value, error) {
	if schema.Type == "string" {
		return respellString(schema, name, value)
	}
	if text, isString := unquote(value); isString {
		value = jsontext.Value(strings.TrimSpace(text))
	}
	switch schema.Type {
	case "boolean":
		if value = bytes.ToLower(value); string(value) != "true" && string(value) != "false" {
			return nil, fmt.Errorf("%s must be true or false", name)
		}
		return value, nil
	case "array":
		return respellList(schema, name, value)
	case "object":
		return respellObject(schema, name, value)
	}
	var number float64
	isNumber := value.Kind() == jsontext.KindNumber && json.Unmarshal(value, &number) == nil
	switch {
	case schema.Type == "integer" && (!isNumber || !isWhole(number)):
		return nil, fmt.Errorf("%s must be a whole number from %.0f to %.0f", name,
			*cmp.Or(schema.Minimum, new(0.0)), *cmp.Or(schema.Maximum, new(float64(maxInteger))))
	case !isNumber:
		return nil, fmt.Errorf("%s must be a number, with no unit", name)
	}
	return strconv.AppendFloat(nil, number, 'f', -1, 64), nil
}

func isWhole(number float64) bool {
	return number == math.Trunc(number) && math.Abs(number) <= maxInteger
}

func unquote(value jsontext.Value) (text string, isString bool) {
	isString = value.Kind() == jsontext.KindString && json.Unmarshal(value, &text) == nil
	return text, isString
}

func respellString(schema *jsonschema.Schema, name string, value jsontext.Value) (jsontext.Value, error) {
	text, isString := unquote(value)
	switch {
	case schema.Format == dateTime:
		if new(time.Time).UnmarshalText([]byte(text)) != nil {
			return nil, fmt.Errorf("%s must be a time with an offset, such as 2030-01-31T09:00:00Z", name)
		}
	case isString:
	case value.Kind() == jsontext.KindNumber:
		text = string(value)
		if number, err := strconv.ParseFloat(text, 64); err == nil && isWhole(number) {
			text = strconv.FormatFloat(number, 'f', -1, 64) // some clients write 60000 as 60000.0
		}
	case value.Kind() == jsontext.KindBeginObject && strings.Contains(schema.Description, holdsJSON):
		text = string(value)
	default:
		return nil, fmt.Errorf("%s must be a string", name)
	}
	return json.Marshal(text)
}

func respellList(schema *jsonschema.Schema, name string, value jsontext.Value) (_ jsontext.Value, err error) {
	var items []jsontext.Value
	if value.Kind() != jsontext.KindBeginArray || json.Unmarshal(value, &items) != nil {
		return nil, fmt.Errorf("%s must be a JSON list, with one %s for each item", name, schema.Items.Type)
	}
	for i, item := range items {
		kind := item.Kind()
		isWord := kind == jsontext.KindNumber || kind == jsontext.KindTrue || kind == jsontext.KindFalse
		if schema.Items.Type == "string" && isWord {
			items[i], err = json.Marshal(string(item)) // a program's argument 1.0 is not 1
		} else {
			items[i], err = respell(schema.Items, "each item of "+name, item)
		}
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(items)
}

func respellObject(schema *jsonschema.Schema, name string, value jsontext.Value) (_ jsontext.Value, err error) {
	var members map[string]jsontext.Value
	if value.Kind() != jsontext.KindBeginObject || json.Unmarshal(value, &members) != nil {
		return nil, fmt.Errorf("%s must be a JSON object", name)
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		property := schema.Properties[key]
		switch {
		case property == nil:
			known := strings.Join(slices.Sorted(maps.Keys(schema.Properties)), ", ")
			return nil, fmt.Errorf("%.40q is not among the keys of %s: %s", key, name, cmp.Or(known, "none"))
		case isBlank(property, members[key]):
			delete(members, key)
		default:
			if members[key], err = respell(property, key, members[key]); err != nil {
				return nil, err
			}
		}
	}
	for _, key := range schema.Required {
		if members[key] == nil {
			return nil, fmt.Errorf("%s is required", key)
		}
	}
	return json.Marshal(members)
}

// isBlank reports whether value stands for an argument that is not given. An
// empty string does so only where it cannot be a value.
func isBlank(schema *jsonschema.Schema, value jsontext.Value) bool {
	text, isString := unquote(value)
	switch {
	case !isString:
		return value.Kind() == jsontext.KindNull
	case schema.Type != "string" || schema.Format != "":
		return text == "" || text == "null"
	}
	return text == "" && (schema.Enum != nil || schema.MinLength != nil && *schema.MinLength > 0)
}
