package pki

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/warren-gateway/warren/config/rootdir"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAuthority(t *testing.T, hosts ...string) *Authority {
	t.Helper()
	dir, err := rootdir.Open(t.TempDir())
	check(t, err)
	t.Cleanup(func() { check(t, dir.Close()) })
	authority, err := OpenAuthority(dir, func() []string { return hosts })
	check(t, err)
	return authority
}

func identityAt(t *testing.T, source Source, now time.Time) *Identity {
	t.Helper()
	identity, err := source.Identity(now)
	check(t, err)
	return identity
}

// verify does what a client with the given roots does when it dials host.
func verify(identity *Identity, trustPEM []byte, host string, now time.Time) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(trustPEM)
	_, err := identity.Certificate.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: now})
	return err
}

func TestCertificatesAreRenewedBeforeTheyExpire(t *testing.T) {
	const month = year / 12
	authority, start := newAuthority(t, "localhost"), time.Now()
	first := identityAt(t, authority, start)
	if identityAt(t, authority, start.Add(month)) != first {
		t.Error("a young certificate was replaced")
	}
	for now := start; now.Before(start.Add(2 * caLifetime)); now = now.Add(month) {
		identity := identityAt(t, authority, now)
		if err := verify(identity, identity.TrustPEM, "localhost", now.Add(month)); err != nil {
			t.Fatalf("at %v, less than a month is left: %v", now, err)
		}
		if err := verify(identity, first.TrustPEM, "localhost", now); err != nil && now.Before(start.Add(caLifetime-month)) {
			t.Fatalf("at %v, the first kubeconfig has stopped working: %v", now, err)
		}
	}
}

func TestNewHostsGetANewCertificate(t *testing.T) {
	hosts, now := []string{"old.test"}, time.Now()
	authority := newAuthority(t, hosts...)
	before := identityAt(t, authority, now)
	hosts[0] = "::1"
	after := identityAt(t, authority, now)
	check(t, verify(after, before.TrustPEM, "::1", now))
	if verify(after, before.TrustPEM, "old.test", now) == nil {
		t.Error("the old name is still in the certificate")
	}
}

func TestADamagedCAIsNotReplaced(t *testing.T) {
	authority := newAuthority(t)
	check(t, os.Remove(authority.dir.Path(caKeyFile)))
	if _, err := OpenAuthority(authority.dir, nil); err == nil || !strings.Contains(err.Error(), caKeyFile) {
		t.Errorf("got %v, want an error that names the key", err)
	}
}

// supply writes a certificate for the hosts and its key to one file, as Windows would.
func supply(t *testing.T, hosts ...string) Supplied {
	t.Helper()
	authority := newAuthority(t, hosts...)
	pair := identityAt(t, authority, time.Now()).Certificate
	key, err := keyutil.MarshalPrivateKeyToPEM(pair.PrivateKey)
	check(t, err)
	text := "\ufeff" + string(encodeCertificates(pair.Certificate...)) + string(key)
	check(t, authority.dir.WriteFile("both.pem", []byte(strings.ReplaceAll(text, "\n", "\r\n"))))
	return Supplied{CertFile: authority.dir.Path("both.pem"), KeyFile: authority.dir.Path("both.pem")}
}

func TestASuppliedCertificateVerifiesWithoutItsIssuer(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "127.0.0.2", "warren.test", "*.warren.test"} {
		identity := identityAt(t, supply(t, host), time.Now())
		if err := verify(identity, identity.TrustPEM, cmp.Or(identity.ServerName("127.0.0.1"), "127.0.0.1"), time.Now()); err != nil {
			t.Errorf("%s: %v", host, err)
		}
		if bytes.Contains(identity.TrustPEM, []byte("KEY-----")) {
			t.Errorf("%s: the key would be written to the kubeconfig", host)
		}
	}
}

func TestASuppliedCertificateThatCannotWorkIsRefused(t *testing.T) {
	good, now := supply(t, "warren.test"), time.Now()
	for _, tc := range []struct {
		source Supplied
		now    time.Time
		cause  string
	}{
		{good, now.Add(2 * servingLifetime), "expired"},
		{supply(t), now, "no DNS name"},
		{Supplied{good.CertFile, supply(t).KeyFile}, now, "does not match"},
		{Supplied{good.CertFile + ".missing", good.KeyFile}, now, "no such file"},
	} {
		if _, err := tc.source.Identity(tc.now); err == nil || !strings.Contains(err.Error(), tc.cause) {
			t.Errorf("got %v, want %q", err, tc.cause)
		}
	}
}

func TestAKeeperRenewsWhileItRunsAndPublishesUntilThatWorks(t *testing.T) {
	keeper, err := NewKeeper(newAuthority(t, "localhost"))
	check(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ticks, attempts := make(chan time.Time), 0
	var running sync.WaitGroup
	running.Go(func() {
		keeper.Run(ctx, ticks, func(*Identity) error {
			if attempts++; attempts == 1 {
				return errors.New("the disk is full")
			}
			return nil
		})
	})
	later := time.Now().Add(servingLifetime + time.Hour)
	for _, now := range []time.Time{time.Now(), later, later, later} {
		ticks <- now
	}
	cancel()
	running.Wait()

	check(t, verify(keeper.Current(), keeper.Current().TrustPEM, "localhost", later))
	if attempts != 2 {
		t.Errorf("published %d times, want one failure and one success", attempts)
	}
}
