package authn

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/textfile"
)

// loadCertificates puts the front proxy first, since its certificate may be a user's as well.
func (m *Methods) loadCertificates(options config.Authentication) error {
	proxies, err := readAuthorities("--requestheader-client-ca-file", options.RequestHeaderClientCAFile)
	if err != nil {
		return err
	}
	clients, err := readAuthorities("--client-ca-file", options.ClientCAFile)
	if err != nil {
		return err
	}
	m.authorities = slices.Concat(proxies, clients)

	if len(options.RequestHeaderAllowedNames) == 0 && vouchesFor(proxies, clients) {
		return errors.New("--requestheader-client-ca-file trusts an authority of --client-ca-file, so any user could pose as the proxy: " +
			"use separate authorities, or set --requestheader-allowed-names")
	}
	if len(proxies) > 0 {
		m.trustProxy(proxies, options)
	}
	if len(clients) > 0 {
		m.certificates = append(m.certificates, x509request.New(verifyOptions(clients), x509request.CommonNameUserConversion))
	}
	return nil
}

func (m *Methods) trustProxy(authorities []*x509.Certificate, options config.Authentication) {
	headers := &authenticatorfactory.RequestHeaderConfig{
		UsernameHeaders:     headerrequest.StaticStringSlice(options.RequestHeaderUsernameHeaders),
		UIDHeaders:          headerrequest.StaticStringSlice(options.RequestHeaderUIDHeaders),
		GroupHeaders:        headerrequest.StaticStringSlice(options.RequestHeaderGroupHeaders),
		ExtraHeaderPrefixes: headerrequest.StaticStringSlice(options.RequestHeaderExtraHeadersPrefixes),
	}
	proxy := headerrequest.NewDynamicVerifyOptionsSecure(x509request.StaticVerifierFn(verifyOptions(authorities)),
		headerrequest.StaticStringSlice(options.RequestHeaderAllowedNames),
		headers.UsernameHeaders, headers.UIDHeaders, headers.GroupHeaders, headers.ExtraHeaderPrefixes)
	m.proxyHeaders = headers
	m.certificates = append(m.certificates, proxy)
}

// readAuthorities returns none for an empty path.
func readAuthorities(flag, path string) ([]*x509.Certificate, error) {
	if path == "" {
		return nil, nil
	}
	pem, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", flag, err)
	}
	authorities, err := cert.ParseCertsPEM(pem)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s %q: %w", flag, path, err)
	}
	return authorities, nil
}

// vouchesFor reports whether one of others is among roots, or signed by one.
func vouchesFor(roots, others []*x509.Certificate) bool {
	options := verifyOptions(roots)
	options.Intermediates = poolOf(others)
	return slices.ContainsFunc(others, func(other *x509.Certificate) bool {
		_, err := other.Verify(options)
		return err == nil
	})
}

func verifyOptions(authorities []*x509.Certificate) x509.VerifyOptions {
	options := x509request.DefaultVerifyOptions()
	options.Roots = poolOf(authorities)
	return options
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
