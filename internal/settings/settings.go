// Package settings turns what decides an output into JSON, so that a later run can tell whether it is the same.
package settings

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

// Marshal is [json.Marshal], but refuses a value with an unexported field. JSON would
// leave that out, and a change to it would go unnoticed. The tag `json:"-"` leaves one out on purpose.
func Marshal(value any) ([]byte, error) {
	text, err := json.Marshal(value) // It refuses a cycle, which the search would follow for ever.
	if err != nil {
		return nil, err
	}
	if field := hiddenField(reflect.ValueOf(value)); field != "" {
		return nil, fmt.Errorf("the field %s is not exported, so a change to it could not be seen: "+
			"export it, or tag it `json:\"-\"` if no result depends on it", field)
	}
	return text, nil
}

func hiddenField(v reflect.Value) string {
	if !v.IsValid() || v.Type().Implements(marshaler) || v.Type().Implements(textMarshaler) {
		return ""
	}
	var inner []reflect.Value
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		inner = append(inner, v.Elem())
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, element := range v.Seq2() {
			inner = append(inner, element)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			switch {
			case field.Tag.Get("json") == "-":
			case field.IsExported() || field.Anonymous && field.Type.Kind() == reflect.Struct:
				inner = append(inner, value)
			default:
				return field.Name
			}
		}
	}
	for _, value := range inner {
		if field := hiddenField(value); field != "" {
			return field
		}
	}
	return ""
}

var (
	marshaler     = reflect.TypeFor[json.Marshaler]()
	textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()
)
