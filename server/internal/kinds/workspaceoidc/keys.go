package workspaceoidc

import (
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/client-go/util/cert"
)

const (
	// fetchTimeout is for discovery and the keys together.
	fetchTimeout = 5 * time.Second
	// fetchInterval keeps made-up tokens from making the server flood an issuer.
	fetchInterval = time.Second
	// keysMaxAge is how long a key that its issuer has withdrawn can go on being accepted, if the issuer is up.
	keysMaxAge = 5 * time.Minute

	maxDocumentBytes = 256 << 10
	maxKeys          = 32
	maxRSABits       = 8192
)

var algorithms = []jose.SignatureAlgorithm{jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512}

// keySet holds an issuer's keys. The stock one reads answers of any size, in goroutines that outlive their requests.
type keySet struct {
	issuer apiserver.Issuer
	dial   func(ctx context.Context, network, address string) (net.Conn, error)

	latest atomic.Pointer[fetched]
	// turn is held by the request that fetches, and guards began.
	turn  chan struct{}
	began time.Time
}

// fetched is the outcome of the last attempt. If the issuer did not answer, it has the keys from before.
type fetched struct {
	keys  []jose.JSONWebKey
	fault error
	at    time.Time
}

func newKeySet(issuer apiserver.Issuer, dial func(ctx context.Context, network, address string) (net.Conn, error)) *keySet {
	k := &keySet{issuer: issuer, dial: dial, turn: make(chan struct{}, 1)}
	k.latest.Store(&fetched{})
	return k
}

func (k *keySet) fault() error { return k.latest.Load().fault }

// VerifySignature returns a token's payload. A token that no known key fits waits for the next fetch.
func (k *keySet) VerifySignature(ctx context.Context, token string) ([]byte, error) {
	signed, err := jose.ParseSignedCompact(token, algorithms)
	if err != nil {
		return nil, err
	}
	known := k.latest.Load()
	payload, err := known.verify(signed)
	switch {
	case err != nil:
		select {
		case k.turn <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	case time.Since(known.at) < keysMaxAge:
		return payload, nil
	default:
		select {
		case k.turn <- struct{}{}:
		default: // one request renews them, and the others need not wait
			return payload, nil
		}
	}
	k.refresh(ctx, known)
	return k.latest.Load().verify(signed)
}

// refresh fetches the keys unless another request has done so since, and gives up the turn.
func (k *keySet) refresh(ctx context.Context, known *fetched) {
	defer func() { <-k.turn }()
	if k.latest.Load() != known {
		return
	}
	select {
	case <-time.After(fetchInterval - time.Since(k.began)):
	case <-ctx.Done():
		return
	}
	k.began = time.Now()
	published, fault := k.fetch(context.WithoutCancel(ctx)) // or callers who hang up could keep a withdrawn key in force
	keys := known.keys
	if fault == nil {
		keys, fault = usable(published)
	}
	if fault != nil {
		fault = fmt.Errorf("%.1000s", fault.Error())
	}
	k.latest.Store(&fetched{keys: keys, fault: fault, at: time.Now()})
}

func (f *fetched) verify(signed *jose.JSONWebSignature) ([]byte, error) {
	for _, key := range f.keys {
		if id := signed.Signatures[0].Header.KeyID; id == "" || id == key.KeyID {
			if payload, err := signed.Verify(key); err == nil {
				return payload, nil
			}
		}
	}
	return nil, cmp.Or(f.fault, errors.New("no key of the issuer has signed the token"))
}

func (k *keySet) fetch(ctx context.Context) ([]json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	transport := &http.Transport{DialContext: k.dial, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}, MaxResponseHeaderBytes: maxDocumentBytes}
	defer transport.CloseIdleConnections()
	if authorities := k.issuer.CertificateAuthority; authorities != "" {
		pool, err := cert.NewPoolFromBytes([]byte(authorities))
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig.RootCAs = pool
	}
	client := &http.Client{Transport: httpsOnly{transport}}

	discovery, err := getJSON[struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}](ctx, client, cmp.Or(k.issuer.DiscoveryURL, strings.TrimSuffix(k.issuer.URL, "/")+"/.well-known/openid-configuration"))
	if err != nil {
		return nil, fmt.Errorf("cannot read the issuer's discovery document: %w", err)
	}
	if discovery.Issuer != k.issuer.URL {
		return nil, fmt.Errorf("the discovery document is that of issuer %.200q, and not of %.200q", discovery.Issuer, k.issuer.URL)
	}
	published, err := getJSON[struct {
		Keys []json.RawMessage `json:"keys"`
	}](ctx, client, discovery.Keys)
	if err != nil {
		return nil, fmt.Errorf("cannot read the issuer's keys: %w", err)
	}
	return published.Keys, nil
}

// usable skips keys of other kinds, which an issuer may publish for other clients.
func usable(published []json.RawMessage) (keys []jose.JSONWebKey, err error) {
	if len(published) > maxKeys {
		return nil, fmt.Errorf("the issuer has %d keys, and may have %d", len(published), maxKeys)
	}
	for _, text := range published {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) != nil || !key.IsPublic() || key.Use == "enc" {
			continue
		}
		if public, isRSA := key.Key.(*rsa.PublicKey); !isRSA || public.N.BitLen() <= maxRSABits {
			keys = append(keys, jose.JSONWebKey{Key: key.Key, KeyID: fmt.Sprintf("%.256s", key.KeyID)})
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("the issuer has no public key for signatures: ECDSA, or RSA of at most %d bits", maxRSABits)
	}
	return keys, nil
}

func getJSON[T any](ctx context.Context, client *http.Client, url string) (document T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return document, err
	}
	answer, err := client.Do(request)
	if err != nil {
		return document, err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return document, fmt.Errorf("%.200q answers with status %d", url, answer.StatusCode)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, answer.Body, maxDocumentBytes))
	if err == nil {
		err = json.Unmarshal(body, &document)
	}
	return document, err
}

// httpsOnly also holds for redirects, and for the URL that a discovery document gives.
type httpsOnly struct{ next http.RoundTripper }

func (h httpsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		return nil, errors.New("the URL must start with https://")
	}
	return h.next.RoundTrip(request)
}
