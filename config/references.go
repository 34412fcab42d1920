package config

import "github.com/spf13/pflag"

// References governs the references that objects hold to other workspaces.
type References struct {
	// ReferencesAcceptAnyCreator lets a reference to a path that is still free
	// lead to the first workspace there, although someone other than its writer made it.
	ReferencesAcceptAnyCreator bool
}

func (r *References) flags() *pflag.FlagSet {
	flags := newFlagSet("Reference")
	flags.BoolVar(&r.ReferencesAcceptAnyCreator, "references-accept-any-creator", false,
		"let a type, binding or endpoint slice that names a free path use the first workspace there, whoever creates it")
	return flags
}

func (r *References) complete() error { return nil }
