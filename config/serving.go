package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
)

const (
	defaultBindAddress   = "127.0.0.1"
	defaultSecurePort    = 6443
	defaultTLSMinVersion = "VersionTLS12"
)

// hostName matches what a certificate can hold as a DNS name.
var hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)

// Serving says where and how a server listens.
type Serving struct {
	// BindAddress is the IP address to listen on.
	BindAddress string
	// SecurePort is the port to listen on. Zero picks a free one.
	SecurePort int
	// ExternalURL begins the URLs that the server publishes, such as a
	// workspace's. Empty means the address that it listens on.
	ExternalURL string
	// ExternalHostname replaces only the host of that address, and gives way to ExternalURL.
	ExternalHostname string

	// TLSCertFile and TLSPrivateKeyFile name the PEM files of a certificate to
	// serve. Without them the server's own CA issues one.
	TLSCertFile       string
	TLSPrivateKeyFile string
	// TLSMinVersion is the name of a version constant of crypto/tls.
	TLSMinVersion string
	// TLSCipherSuites names the cipher suites allowed below TLS 1.3. Empty
	// means Go's choice.
	TLSCipherSuites []string
}

func (s *Serving) flags() *pflag.FlagSet {
	flags := newFlagSet("Serving")
	flags.StringVar(&s.BindAddress, "bind-address", defaultBindAddress,
		"`IP` address to listen on; 0.0.0.0 or :: for every interface")
	flags.IntVar(&s.SecurePort, "secure-port", defaultSecurePort,
		"`port` to serve HTTPS on; 0 picks a free one")
	flags.StringVar(&s.ExternalURL, "external-url", "",
		"https `URL` at which clients reach the server, with any path prefix, for the URLs it publishes (default: the address it listens on)")
	flags.StringVar(&s.ExternalHostname, "external-hostname", "",
		"DNS `name` or IP address at which clients reach the server on its own port, if there is no --external-url")
	flags.StringVar(&s.TLSCertFile, "tls-cert-file", "",
		"PEM `file` with the certificate to serve, followed by its issuers (default: one from the server's own CA)")
	flags.StringVar(&s.TLSPrivateKeyFile, "tls-private-key-file", "",
		"PEM `file` with the key of --tls-cert-file")
	flags.StringVar(&s.TLSMinVersion, "tls-min-version", defaultTLSMinVersion,
		"oldest TLS `version` accepted: "+strings.Join(cliflag.TLSPossibleVersions(), ", "))
	flags.StringSliceVar(&s.TLSCipherSuites, "tls-cipher-suites", nil,
		"comma-separated IANA `names` of the cipher suites allowed below TLS 1.3 (default: Go's choice)")
	return flags
}

func (s *Serving) complete() error {
	s.BindAddress = cmp.Or(s.BindAddress, defaultBindAddress)
	s.TLSMinVersion = cmp.Or(s.TLSMinVersion, defaultTLSMinVersion)

	if net.ParseIP(s.BindAddress) == nil {
		return fmt.Errorf("--bind-address %q is not an IP address, such as 127.0.0.1 or ::1", s.BindAddress)
	}
	if s.SecurePort < 0 || s.SecurePort > math.MaxUint16 {
		return fmt.Errorf("--secure-port %d is not between 0 and %d", s.SecurePort, math.MaxUint16)
	}
	if host := s.ExternalHostname; host != "" && net.ParseIP(host) == nil && !hostName.MatchString(host) {
		return fmt.Errorf("--external-hostname %q is not an IP address or a DNS name; for a port or path, use --external-url", host)
	}
	if s.ExternalURL != "" {
		external, err := CleanServerURL(s.ExternalURL)
		if err != nil {
			return fmt.Errorf("--external-url %w, as in https://warren.example.com:6443", err)
		}
		s.ExternalURL = external
	}
	if (s.TLSCertFile == "") != (s.TLSPrivateKeyFile == "") {
		return errors.New("--tls-cert-file and --tls-private-key-file must be given together")
	}
	_, err := TLSConfig(*s)
	return err
}

// CleanServerURL checks the URL at which clients reach a server, and drops its trailing
// slash. An error follows the name of a flag, and never quotes raw, which may hold a password.
func CleanServerURL(raw string) (string, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "https" {
		return "", errors.New("must be a URL that starts with https://")
	}
	if u.User != nil || strings.ContainsAny(raw, "?#") {
		return "", errors.New("must have no user, query or fragment")
	}
	if net.ParseIP(u.Hostname()) == nil && !hostName.MatchString(u.Hostname()) {
		return "", errors.New("must have an IP address or an ASCII DNS name as its host")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "443"), 10, 16); err != nil || port == 0 {
		return "", errors.New("must have a port between 1 and 65535, or none")
	}
	// Clients would clean such a path, and so send another.
	if trimmed := strings.TrimRight(u.Path, "/"); trimmed != "" && trimmed != path.Clean(trimmed) {
		return "", errors.New(`must have no empty, "." or ".." segment in its path`)
	}
	return strings.TrimRight(u.String(), "/"), nil
}

// TLSConfig returns the versions and cipher suites that s allows. The caller
// adds the certificate.
func TLSConfig(s Serving) (*tls.Config, error) {
	version, err := cliflag.TLSVersion(s.TLSMinVersion)
	if err != nil {
		return nil, fmt.Errorf("--tls-min-version %q is not one of %s",
			s.TLSMinVersion, strings.Join(cliflag.TLSPossibleVersions(), ", "))
	}
	var suites []uint16
	for _, name := range s.TLSCipherSuites {
		suite, err := cliflag.TLSCipherSuites([]string{strings.TrimSpace(name)})
		if err != nil {
			return nil, fmt.Errorf("--tls-cipher-suites: %q is not one of %s",
				name, strings.Join(cliflag.PreferredTLSCipherNames(), ", "))
		}
		suites = append(suites, suite...)
	}
	if len(suites) == 0 || version == tls.VersionTLS13 {
		return &tls.Config{MinVersion: version}, nil
	}

	// net/http serves HTTP/2 only with one of these, and the server's own key is an ECDSA key.
	const forECDSA, forRSA = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
	if !slices.Contains(suites, forECDSA) && (s.TLSCertFile == "" || !slices.Contains(suites, forRSA)) {
		return nil, fmt.Errorf("--tls-cipher-suites must include %s for HTTP/2, or %s with an RSA --tls-cert-file",
			tls.CipherSuiteName(forECDSA), tls.CipherSuiteName(forRSA))
	}
	return &tls.Config{MinVersion: version, CipherSuites: suites}, nil
}
