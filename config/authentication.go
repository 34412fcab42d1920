package config

import "github.com/spf13/pflag"

// Authentication says who, besides the admin, can sign in.
type Authentication struct {
	// TokenAuthFile is a CSV file of bearer tokens, read once at the start.
	TokenAuthFile string
}

func (a *Authentication) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&a.TokenAuthFile, "token-auth-file", "",
		"CSV `file` of bearer tokens, one a line: token,user,uid or token,user,uid,\"group1,group2\"")
}

func (*Authentication) complete() error { return nil }
