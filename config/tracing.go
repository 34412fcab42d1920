package config

import "github.com/spf13/pflag"

// Tracing says where spans are sent.
type Tracing struct {
	// TracingConfigFile is a TracingConfiguration file, read once at the start.
	TracingConfigFile string
}

func (t *Tracing) flags() *pflag.FlagSet {
	flags := newFlagSet("Tracing")
	flags.StringVar(&t.TracingConfigFile, "tracing-config-file", "", "TracingConfiguration `file` that names an OpenTelemetry collector and a sampling rate")
	return flags
}

func (*Tracing) complete() error { return nil }
