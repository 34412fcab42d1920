package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/warren-gateway/warren/config/rootdir"
)

const (
	caCertFile = "ca.crt"
	caKeyFile  = "ca.key"
	// formerCAFile keeps the certificate and key that a shared CA has taken the place of.
	formerCAFile = "ca.former.pem"

	year = 365 * 24 * time.Hour
	// A serving certificate never outlasts the CA's, because the CA's margin is
	// longer than a serving certificate's life.
	caLifetime, caMargin           = 10 * year, 2 * year
	servingLifetime, servingMargin = year, year / 4
	// backdating allows for clients whose clocks are behind.
	backdating = time.Hour
)

// Authority is the server's own CA. The CA is kept on disk. The serving
// certificate is not: every start issues a new one.
type Authority struct {
	dir   *rootdir.Dir
	hosts func() []string
	ca    tls.Certificate
	// unused says that this start has made the CA, so that no client trusts it.
	unused bool

	issued      *Identity
	issuedHosts []string
}

var _ Source = (*Authority)(nil)

// OpenAuthority loads the CA in dir, or creates one. hosts tells it the DNS
// names and IP addresses that the serving certificate must be valid for.
func OpenAuthority(dir *rootdir.Dir, hosts func() []string) (*Authority, error) {
	a := &Authority{dir: dir, hosts: hosts}
	// The certificate is written after the key, so without it no client trusts the key yet.
	_, err := os.Stat(dir.Path(caCertFile))
	if errors.Is(err, fs.ErrNotExist) {
		a.unused = true
		return a, a.createCA()
	}
	if a.ca, err = loadKeyPair(dir.Path(caCertFile), dir.Path(caKeyFile)); err == nil && !a.ca.Leaf.IsCA {
		err = errors.New("the certificate is not a CA's")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the CA in %q and %q (restore them, or delete both to get a new CA): %w",
			dir.Path(caCertFile), dir.Path(caKeyFile), err)
	}
	return a, nil
}

// PEM returns the CA's certificate and key.
func (a *Authority) PEM() ([]byte, error) {
	key, err := keyutil.MarshalPrivateKeyToPEM(a.ca.PrivateKey)
	return append(encodeCertificates(a.ca.Leaf.Raw), key...), err
}

// Adopt makes another's [Authority.PEM] the CA. If only the certificate differs, as after a renewal, nothing changes.
func (a *Authority) Adopt(pem []byte) error {
	ca, err := tls.X509KeyPair(pem, pem)
	if err != nil || bytes.Equal(ca.Leaf.RawSubjectPublicKeyInfo, a.ca.Leaf.RawSubjectPublicKeyInfo) {
		return err
	}
	former, formerErr := a.PEM()
	key, keyErr := keyutil.MarshalPrivateKeyToPEM(ca.PrivateKey)
	if err = errors.Join(formerErr, keyErr); err == nil && !a.unused {
		err = a.dir.WriteFile(formerCAFile, former)
	}
	if err == nil { // so that a crash leaves no certificate beside another's key
		err = os.Remove(a.dir.Path(caCertFile))
	}
	if err == nil {
		err = a.dir.WriteFile(caKeyFile, key)
	}
	if err != nil {
		return err
	}
	a.ca, a.issued = ca, nil
	return a.dir.WriteFile(caCertFile, encodeCertificates(ca.Leaf.Raw))
}

// Identity issues a new certificate if the last nears its end or the hosts
// have changed, and renews the CA's own when that nears its end.
func (a *Authority) Identity(now time.Time) (*Identity, error) {
	if !validFor(a.ca.Leaf, now, caMargin) {
		// With the same key and subject, copies of the old certificate work until they expire.
		template := &x509.Certificate{RawSubject: a.ca.Leaf.RawSubject, SubjectKeyId: a.ca.Leaf.SubjectKeyId}
		if err := a.signCA(template, a.ca.PrivateKey.(crypto.Signer), now); err != nil {
			return nil, fmt.Errorf("cannot renew the CA's certificate: %w", err)
		}
	}
	hosts := slices.Compact(slices.Sorted(slices.Values(a.hosts())))
	if a.issued == nil || !validFor(a.issued.Certificate.Leaf, now, servingMargin) || !slices.Equal(hosts, a.issuedHosts) {
		pair, err := a.issue(hosts, now)
		if err != nil {
			return nil, fmt.Errorf("cannot issue a serving certificate: %w", err)
		}
		a.issued = &Identity{Certificate: pair, TrustPEM: encodeCertificates(a.ca.Leaf.Raw)}
		a.issuedHosts = hosts
	}
	return a.issued, nil
}

func validFor(certificate *x509.Certificate, now time.Time, margin time.Duration) bool {
	return !now.Before(certificate.NotBefore) && now.Add(margin).Before(certificate.NotAfter)
}

func (a *Authority) createCA() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return err
	}
	if err := a.dir.WriteFile(caKeyFile, keyPEM); err != nil {
		return err
	}
	return a.signCA(&x509.Certificate{Subject: pkix.Name{CommonName: "warren CA"}}, key, time.Now())
}

// signCA makes and stores a self-signed CA certificate for the template's subject.
func (a *Authority) signCA(template *x509.Certificate, key crypto.Signer, now time.Time) error {
	template.NotBefore, template.NotAfter = now.Add(-backdating), now.Add(caLifetime)
	template.IsCA, template.BasicConstraintsValid = true, true
	template.KeyUsage = x509.KeyUsageCertSign
	ca, err := sign(template, key, tls.Certificate{Leaf: template, PrivateKey: key})
	if err != nil {
		return err
	}
	if err := a.dir.WriteFile(caCertFile, encodeCertificates(ca.Leaf.Raw)); err != nil {
		return err
	}
	a.ca, a.issued = ca, nil
	return nil
}

func (a *Authority) issue(hosts []string, now time.Time) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "warren"},
		NotBefore:   now.Add(-backdating),
		NotAfter:    now.Add(servingLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, key, a.ca)
}

func sign(template *x509.Certificate, key crypto.Signer, issuer tls.Certificate) (tls.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
