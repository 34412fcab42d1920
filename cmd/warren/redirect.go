package main

import (
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/tenancy/status"
)

// withoutRedirects returns a copy of a configuration, whose clients take a redirect as a failure.
// client-go would follow one to any host or workspace with its token and the request's body, and a mount's tenant can answer with one.
func withoutRedirects(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return refusing{next} })
	return config
}

type refusing struct{ next http.RoundTripper }

func (r refusing) RoundTrip(request *http.Request) (*http.Response, error) {
	answer, err := r.next.RoundTrip(request)
	if err != nil || answer.StatusCode/100 != 3 || answer.Header.Get("Location") == "" {
		return answer, err
	}
	_ = answer.Body.Close() // nothing in it is needed
	return nil, fmt.Errorf("the server redirects to %s, and credentials are sent only to the kubeconfig's own URL", status.Quote(answer.Header.Get("Location")))
}
