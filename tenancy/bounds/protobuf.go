package bounds

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
)

// CheckProtobuf refuses a message of a Kubernetes type that nests too deep or
// holds an absurd quantity. It also refuses a malformed one, as the generated
// decoders accept some of those and would go where this check has not.
func CheckProtobuf(message []byte, of reflect.Type) error {
	return checkMessage(message, of, 0, new(int))
}

// maxMessages bounds what decoding takes: an empty message is two bytes, and its struct can be hundreds.
const maxMessages = 250_000

func checkMessage(message []byte, of reflect.Type, depth int, messages *int) error {
	if depth > maxInputDepth {
		return ErrTooDeep
	}
	if of.Kind() != reflect.Map {
		if *messages++; *messages > maxMessages {
			return fmt.Errorf("it holds more than %d messages", maxMessages)
		}
	}
	nested := messageFields(of)
	for len(message) > 0 {
		number, wire, tagLength := protowire.ConsumeTag(message)
		if tagLength < 0 {
			return protowire.ParseError(tagLength)
		}
		value := message[tagLength:]
		length := protowire.ConsumeFieldValue(number, wire, value)
		if length < 0 {
			return protowire.ParseError(length)
		}
		if message = value[length:]; wire != protowire.BytesType {
			if of.Kind() == reflect.Map { // the decoder would read a length all the same
				return errors.New("an entry of a map is malformed")
			}
			continue
		}
		value, _ = protowire.ConsumeBytes(value)
		var err error
		if of == reflect.TypeFor[resource.Quantity]() {
			err = CheckQuantity(string(value))
		} else if field := nested[number]; field != nil {
			err = checkMessage(value, field, depth+1, messages)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type fieldTypes map[protowire.Number]reflect.Type

// knownFields is bounded by the types in the program.
var knownFields sync.Map

// messageFields returns those fields of a struct, or of a map's entry, that are messages themselves.
func messageFields(of reflect.Type) fieldTypes {
	if known, ok := knownFields.Load(of); ok {
		return known.(fieldTypes)
	}
	fields := fieldTypes{}
	add := func(number int, field reflect.Type) {
		for field.Kind() == reflect.Pointer || field.Kind() == reflect.Slice {
			field = field.Elem()
		}
		if field.Kind() == reflect.Struct || field.Kind() == reflect.Map {
			fields[protowire.Number(number)] = field
		}
	}
	if of.Kind() == reflect.Map {
		const entryValue = 2
		add(entryValue, of.Elem())
	} else {
		for field := range of.Fields() {
			if tag := strings.Split(field.Tag.Get("protobuf"), ","); len(tag) > 1 {
				number, _ := strconv.Atoi(tag[1]) // the generator writes it
				add(number, field.Type)
			}
		}
	}
	knownFields.Store(of, fields)
	return fields
}
