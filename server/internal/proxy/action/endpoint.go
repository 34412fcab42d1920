package action

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/server/internal/proxy"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

type endpoint struct {
	url       *url.URL
	transport *http.Transport
}

// published is what an object of any kind says of a provider's server.
type published struct {
	URL      string `json:"url"`
	CABundle []byte `json:"caBundle"`
}

// endpointOf returns the first that the object has which an export, which may be nil, names for an action.
func (a *Actions) endpointOf(export *directory.Export, action schema.GroupResource) (none endpoint, _ error) {
	virtual := export.Virtual(action)
	if virtual == nil {
		return none, errors.New("the export no longer has it")
	}
	reference := virtual.Reference
	described := reference.Kind + " " + reference.Name
	record := a.store.Get(a.directory.Cluster(export.ID.Cluster).KeyOf(reference))
	if record == nil {
		return none, fmt.Errorf("its workspace has no cluster-scoped custom object %s", described)
	}
	first, err := storage.Derive(record, storage.Form{Name: "endpoint"}, func() (first published, bytes int, err error) {
		var object struct {
			Status struct {
				Endpoints []published `json:"endpoints"`
			} `json:"status"`
		}
		value, err := record.Value()
		if err == nil {
			err = json.Unmarshal(value, &object)
		}
		first = append(object.Status.Endpoints, first)[0]
		return first, len(first.URL) + len(first.CABundle), err
	})
	if err != nil {
		return none, fmt.Errorf("the status.endpoints of %s cannot be read: %w", described, err)
	}
	target, err := url.Parse(first.URL)
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Host == "" || target.User != nil || target.RawQuery != "" {
		return none, fmt.Errorf("the status.endpoints[0].url of %s is not an http or https URL without a user or query", described)
	}
	transport, err := a.transports.Get(string(first.CABundle), func() (*http.Transport, int, error) {
		trust := &tls.Config{MinVersion: tls.VersionTLS12}
		if len(first.CABundle) > 0 {
			if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM(first.CABundle) {
				return nil, 0, fmt.Errorf("the caBundle of %s holds no certificate", described)
			}
		}
		return proxy.NewTransport(a.dialer, trust), bytesPerTransport + 3*len(first.CABundle), nil
	})
	target.Path = cmp.Or(target.Path, "/")
	return endpoint{target, transport}, err
}
