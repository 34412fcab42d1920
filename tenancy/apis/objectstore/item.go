package objectstore

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"

	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// item is one object as some form of list has it. It is kept with the object's record.
type item struct {
	// An item often differs from the stored value by little more than its resource version. head and tail are then parts of that value.
	head, own, tail []byte
	// ages are left out of own, as they grow.
	ages []gap
}

type gap struct {
	at    int
	since metav1.Time
}

// Age is a cell of a table's row that shows how long ago something was.
type Age struct {
	Cell  int
	Since metav1.Time
}

const bytesPerKeptItem, bytesPerGap = 96, 32

// keep makes a record's item of one form from its encoding, unless it has one.
func keep(record *storage.Record, form storage.Form, encode func() (encoded []byte, ages []Age, err error)) (*item, error) {
	return storage.Derive(record, form, func() (*item, int, error) {
		encoded, ages, err := encode()
		if err != nil {
			return nil, 0, err
		}
		made := &item{}
		if len(ages) == 0 {
			value, _ := record.Value() // without it nothing is shared
			made.share(encoded, value)
		} else if err := made.takeRow(encoded, ages); err != nil {
			return nil, 0, err
		}
		return made, bytesPerKeptItem + cap(made.own) + bytesPerGap*cap(made.ages), nil
	})
}

func (i *item) share(encoded, value []byte) {
	value = bytes.TrimSuffix(value, []byte("\n"))
	var head, tail int
	for head < min(len(encoded), len(value)) && encoded[head] == value[head] {
		head++
	}
	for head+tail < min(len(encoded), len(value)) && encoded[len(encoded)-1-tail] == value[len(value)-1-tail] {
		tail++
	}
	i.head, i.own, i.tail = value[:head], bytes.Clone(encoded[head:len(encoded)-tail]), value[len(value)-tail:]
}

// takeRow cuts the ages out of a row, which starts with its cells.
func (i *item) takeRow(row []byte, ages []Age) error {
	var parsed struct{ Cells []json.RawMessage }
	if err := json.Unmarshal(row, &parsed); err != nil {
		return err
	}
	taken, at := 0, len(`{"cells":[`)
	i.own = make([]byte, 0, len(row))
	for n, cell := range parsed.Cells {
		if found := slices.IndexFunc(ages, func(age Age) bool { return age.Cell == n }); found >= 0 && cell[0] == '"' {
			i.own, taken = append(i.own, row[taken:at]...), at+len(cell)
			i.ages = append(i.ages, gap{len(i.own), ages[found].Since})
		}
		at += len(cell) + len(",")
	}
	i.own = append(i.own, row[taken:]...)
	return nil
}

// size leaves out the ages.
func (i *item) size() int { return len(i.head) + len(i.own) + len(i.tail) }

func (i *item) writeTo(to io.Writer) error {
	var written int
	for _, age := range i.ages {
		text, _ := json.Marshal(metatable.ConvertToHumanReadableDateType(age.since)) // strings always encode
		if err := writeAll(to, i.own[written:age.at], text); err != nil {
			return err
		}
		written = age.at
	}
	return writeAll(to, i.head, i.own[written:], i.tail)
}

// plainJSON names the one form that is made without the stock handler.
const plainJSON = "json"

// encode returns a record's item in that form. object is the record's, or nil if it has not been decoded.
func (s *Storage) encode(record *storage.Record, object runtime.Object) (*item, error) {
	return keep(record, s.form(plainJSON), func() (encoded []byte, _ []Age, err error) {
		if object == nil {
			if object, err = s.decode(record); err != nil {
				return nil, nil, err
			}
		}
		if custom, ok := object.(*unstructured.Unstructured); ok {
			encoded, err = json.Marshal(custom.Object) // the same, without a second pass over it
		} else {
			encoded, err = json.Marshal(object)
		}
		return encoded, nil, err
	})
}

// listed is an object of an answer: encoded already, or else decoded.
type listed struct {
	record *storage.Record
	item   *item
	object runtime.Object
}

// prepare returns a record as an answer, which may be nil, needs it. object is the record's, or nil.
func (s *Storage) prepare(a *answer, record *storage.Record, object runtime.Object) (next listed, err error) {
	next.record = record
	if a.wantsJSON() {
		next.item, err = s.encode(record, object)
		return next, err
	}
	if form, keeps := a.formIn(s); keeps {
		if next.item, _ = storage.Kept[*item](record, form); next.item != nil {
			return next, nil
		}
	}
	if next.object = object; object == nil {
		next.object, err = s.decode(record)
	}
	return next, err
}
