// Package config owns a server's options: their defaults, their validation and
// the flags that set them.
//
// Programs that embed warren know [Options] as server.Options. The functions
// here are not for use outside warren.
package config

import (
	"reflect"

	"github.com/spf13/pflag"
)

// Options configures a server. Each field is named after its flag, and its
// zero value means the flag's default unless its comment says otherwise.
//
// The fields are grouped in topics, so set them by assignment:
//
//	var options Options
//	options.SecurePort = 8443
type Options struct {
	Storage
	Replica
	Serving
	Authentication
	Webhooks
	Egress
	Limits
	Trees
	References
	ServiceAccounts
	Admission
	Audit
	Encryption
	Balancing
	Tracing
}

// A topic is a group of options in a file of its own. Every field of [Options]
// is one, and being listed there is all it takes to be used.
type topic interface {
	// flags returns the topic's flags, in a set named for its heading in the help.
	flags() *pflag.FlagSet
	// complete fills in defaults, and reports the first value that cannot work.
	complete() error
}

func topics(o *Options) []topic {
	var all []topic
	for _, field := range reflect.ValueOf(o).Elem().Fields() {
		all = append(all, field.Addr().Interface().(topic))
	}
	return all
}

func newFlagSet(heading string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(heading, pflag.ContinueOnError)
	flags.SortFlags = false // each topic defines its main flags first
	return flags
}

// FlagSets returns the flags of `warren start`, which write to o, in one named set for each topic.
func FlagSets(o *Options) []*pflag.FlagSet {
	var sets []*pflag.FlagSet
	for _, t := range topics(o) {
		sets = append(sets, t.flags())
	}
	return sets
}

// Complete returns o with its defaults filled in, or an error that names the
// flag at fault. It touches no file.
func Complete(o Options) (Options, error) {
	for _, t := range topics(&o) {
		if err := t.complete(); err != nil {
			return Options{}, err
		}
	}
	return o, nil
}
