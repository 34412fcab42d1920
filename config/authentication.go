package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpguts"
)

// Authentication says who, besides the admin, can sign in. TokenAuthFile and AuthenticationConfig
// are read again when they change, and the other files only at the start.
type Authentication struct {
	// TokenAuthFile is a CSV file of bearer tokens.
	TokenAuthFile string
	// ClientCAFile holds the authorities of users' client certificates.
	ClientCAFile string
	// AuthenticationConfig is a file that lists OIDC issuers.
	AuthenticationConfig string
	OIDC

	// RequestHeaderClientCAFile holds the authorities of front proxies, which
	// name the user in headers. The other RequestHeader options need it.
	RequestHeaderClientCAFile string
	// RequestHeaderAllowedNames are the proxies' common names. If there are none, any will do.
	RequestHeaderAllowedNames         []string
	RequestHeaderUsernameHeaders      []string
	RequestHeaderUIDHeaders           []string
	RequestHeaderGroupHeaders         []string
	RequestHeaderExtraHeadersPrefixes []string
}

// headerFlag is one flag that lists what a front proxy sends.
type headerFlag struct {
	name, usage string
	value       *[]string
}

func (a *Authentication) headerFlags() []headerFlag {
	return []headerFlag{
		{"requestheader-username-headers", "`headers` in which a front proxy names the user, such as X-Remote-User", &a.RequestHeaderUsernameHeaders},
		{"requestheader-uid-headers", "`headers` in which a front proxy gives the user's UID, such as X-Remote-Uid", &a.RequestHeaderUIDHeaders},
		{"requestheader-group-headers", "`headers` in which a front proxy lists the user's groups, such as X-Remote-Group", &a.RequestHeaderGroupHeaders},
		{"requestheader-extra-headers-prefix", "`prefixes` of the headers in which a front proxy gives extra values, such as X-Remote-Extra-", &a.RequestHeaderExtraHeadersPrefixes},
	}
}

func (a *Authentication) flags() *pflag.FlagSet {
	flags := newFlagSet("Authentication")
	flags.StringVar(&a.TokenAuthFile, "token-auth-file", "",
		"CSV `file` of bearer tokens, one a line: token,user,uid or token,user,uid,\"group1,group2\"")
	flags.StringVar(&a.ClientCAFile, "client-ca-file", "",
		"PEM `file` of the authorities of client certificates, whose common name is the user and whose organizations are the groups")
	flags.StringVar(&a.AuthenticationConfig, "authentication-config", "",
		"AuthenticationConfiguration `file` that lists OIDC issuers")
	a.addFlags(flags)
	flags.StringVar(&a.RequestHeaderClientCAFile, "requestheader-client-ca-file", "",
		"PEM `file` of the authorities of front proxies, which may name the user in headers")
	flags.StringSliceVar(&a.RequestHeaderAllowedNames, "requestheader-allowed-names", nil,
		"common `names` that a front proxy's certificate may have (default: any)")
	for _, flag := range a.headerFlags() {
		flags.StringSliceVar(flag.value, flag.name, nil, flag.usage)
	}
	return flags
}

func (a *Authentication) complete() error {
	trusted := a.RequestHeaderClientCAFile != ""
	for _, flag := range a.headerFlags() {
		if len(*flag.value) > 0 && !trusted {
			return fmt.Errorf("--%s needs --requestheader-client-ca-file, which says whose headers to believe", flag.name)
		}
		*flag.value = trimmed(*flag.value)
		for _, header := range *flag.value {
			if !httpguts.ValidHeaderFieldName(header) {
				return fmt.Errorf("--%s: %q is not the name of a header", flag.name, header)
			}
		}
	}
	a.RequestHeaderAllowedNames = trimmed(a.RequestHeaderAllowedNames)
	switch {
	case len(a.RequestHeaderAllowedNames) > 0 && !trusted:
		return errors.New("--requestheader-allowed-names needs --requestheader-client-ca-file")
	case trusted && len(a.RequestHeaderUsernameHeaders) == 0:
		return errors.New("--requestheader-client-ca-file needs --requestheader-username-headers, such as X-Remote-User")
	}
	return a.completeBeside(a.AuthenticationConfig)
}

// trimmed returns a copy of a list without the spaces that people put after commas.
func trimmed(list []string) []string {
	list = slices.Clone(list)
	for i := range list {
		list[i] = strings.TrimSpace(list[i])
	}
	return list
}
