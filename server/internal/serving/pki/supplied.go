package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/config/textfile"
)

// Supplied is a certificate that the operator provides and renews. Its files
// are read afresh each time.
type Supplied struct {
	CertFile, KeyFile string
}

var _ Source = Supplied{}

// LeftIn returns the certificate that a program which starts kcp has put into a directory. One in which
// the server has made its own CA is passed over, as clients trust that.
func LeftIn(dir *rootdir.Dir) (left Supplied, found bool) {
	left = Supplied{CertFile: dir.Path("apiserver.crt"), KeyFile: dir.Path("apiserver.key")}
	_, missing := os.Stat(left.CertFile)
	_, noAuthority := os.Stat(dir.Path(caCertFile))
	return left, missing == nil && errors.Is(noAuthority, fs.ErrNotExist)
}

// Identity refuses a certificate that no client could accept.
func (s Supplied) Identity(now time.Time) (*Identity, error) {
	pair, err := loadKeyPair(s.CertFile, s.KeyFile)
	if err == nil {
		err = checkServable(pair.Leaf, now)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot serve --tls-cert-file %q with --tls-private-key-file %q: %w", s.CertFile, s.KeyFile, err)
	}
	// The file need not hold the root, so all that it does hold is trusted, the
	// leaf included. Encoding it anew leaves out a key kept in the same file.
	return &Identity{Certificate: pair, TrustPEM: encodeCertificates(pair.Certificate...)}, nil
}

func checkServable(leaf *x509.Certificate, now time.Time) error {
	if len(leaf.DNSNames)+len(leaf.IPAddresses) == 0 {
		return errors.New("the certificate has no DNS name or IP address among its subject alternative names")
	}
	itself := x509.NewCertPool()
	itself.AddCert(leaf)
	_, err := leaf.Verify(x509.VerifyOptions{Roots: itself, CurrentTime: now})
	return err
}

func loadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	certPEM, err := textfile.Read(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	keyPEM, err := textfile.Read(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certPEM, keyPEM)
}
