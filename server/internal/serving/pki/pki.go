// Package pki provides the certificate that a server presents, and what a
// client needs to verify it. The certificate comes from the server's own CA
// ([Authority]) or from the operator's files ([Supplied]).
package pki

import (
	"crypto/tls"
	"encoding/pem"
	"strings"
	"time"
)

// Identity is a serving certificate and the way to verify it. It never changes.
type Identity struct {
	Certificate tls.Certificate
	// TrustPEM holds certificates that, taken as roots, verify Certificate.
	TrustPEM []byte
}

// A Source says which identity to serve. A server asks it again and again, from
// one goroutine, which is how certificates are renewed while it runs.
type Source interface {
	Identity(now time.Time) (*Identity, error)
}

// ServerName returns the name that a client must ask for when it dials host:
// nothing if the certificate is valid for host, or else a name it is valid for.
func (i *Identity) ServerName(host string) string {
	leaf := i.Certificate.Leaf
	switch {
	case leaf.VerifyHostname(host) == nil:
		return ""
	case len(leaf.DNSNames) > 0:
		return strings.Replace(leaf.DNSNames[0], "*", "warren", 1)
	default:
		return leaf.IPAddresses[0].String()
	}
}

func encodeCertificates(chain ...[]byte) []byte {
	var encoded []byte
	for _, der := range chain {
		encoded = append(encoded, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return encoded
}
