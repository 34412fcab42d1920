package authn

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/prometheus/client_golang/prometheus"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/webhook"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
)

const (
	verdictsKept   = 8192
	maxAnswerBytes = 1 << 20
)

// Webhook asks the operator's server whose a token is in a workspace. A nil Webhook knows no token.
type Webhook struct {
	stock     authenticator.Token
	directory *directory.Directory
	audiences authenticator.Audiences
	ttl       time.Duration
	// These are apart, so that made-up tokens push out no good one. The stock cache has no bound, and no room for the workspace.
	accepted, refused *cache.LRUExpireCache
	failures          prometheus.Counter
}

// OpenWebhook returns nil if the options name none.
func OpenWebhook(options config.Options, index *directory.Directory, failures prometheus.Counter) (*Webhook, error) {
	path := options.AuthenticationTokenWebhookConfigFile
	if path == "" {
		return nil, nil
	}
	w := &Webhook{
		directory: index, audiences: options.APIAudiences, ttl: options.AuthenticationTokenWebhookCacheTTL,
		accepted: cache.NewLRUExpireCache(verdictsKept), refused: cache.NewLRUExpireCache(verdictsKept), failures: failures,
	}
	server, err := webhookutil.LoadKubeconfig(path, nil)
	if err == nil {
		server.Wrap(func(next http.RoundTripper) http.RoundTripper { return annotating{next} })
		w.stock, err = webhook.New(server, options.AuthenticationTokenWebhookVersion, w.audiences, config.WebhookRetries())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use --authentication-token-webhook-config-file %q: %w", path, err)
	}
	return w, nil
}

// call is one question on its way through the stock client.
type call struct {
	cluster, path string
	// answered tells a refusal, which the client returns as an error too, from a failure.
	answered bool
}

type callKey struct{}

// AuthenticateToken leaves a request undecided while the webhook fails.
func (w *Webhook) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	if w == nil {
		return nil, false, nil
	}
	audiences, given := authenticator.AudiencesFrom(ctx)
	if !given {
		audiences = w.audiences
	}
	asked := w.callFor(ctx)
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", asked.cluster, asked.path, audiences, token))
	if kept, found := w.accepted.Get(key); found {
		return new(kept.(authenticator.Response)), true, nil // a copy, as those who follow add to it
	}
	if _, found := w.refused.Get(key); found {
		return nil, false, nil
	}
	limited, cancel := context.WithTimeout(context.WithValue(authenticator.WithAudiences(ctx, audiences), callKey{}, asked), config.WebhookTimeout)
	defer cancel()
	answer, ok, err := withoutWorkspace(w.stock.AuthenticateToken(limited, token))
	switch {
	case ok && answer.User.GetName() == "":
		return nil, false, errors.New("the token webhook has named no user")
	case ok:
		w.accepted.Add(key, *answer, w.ttl)
	case asked.answered:
		w.refused.Add(key, struct{}{}, w.ttl)
	case ctx.Err() == nil: // the library has logged why
		w.failures.Inc()
		err = apierrors.NewServiceUnavailable("the server's token webhook does not answer")
		authz.LeaveUndecided(ctx, err)
	}
	return answer, ok, err
}

// callFor names the workspace whose RBAC will judge the request, or the path as it was sent if there is none.
func (w *Webhook) callFor(ctx context.Context) *call {
	if cluster := w.directory.Cluster(placeOf(ctx, w.directory)); cluster != nil {
		return &call{cluster: cluster.ID.String(), path: w.directory.Path(cluster.ID).String()}
	}
	address := tenancy.AddressFrom(ctx)
	if address.Service != tenancy.WorkspaceService {
		return &call{path: address.Owner.String()}
	}
	return &call{path: address.Workspace.String()}
}

// annotating adds the workspace to a TokenReview, whose spec has no field for it. Both versions have the same fields.
type annotating struct{ next http.RoundTripper }

func (a annotating) RoundTrip(r *http.Request) (*http.Response, error) {
	asked := r.Context().Value(callKey{}).(*call)
	var review authenticationv1.TokenReview
	if err := errors.Join(json.NewDecoder(r.Body).Decode(&review), r.Body.Close()); err != nil {
		return nil, err
	}
	tenancy.Annotate(&review, logicalcluster.AnnotationKey, asked.cluster)
	tenancy.Annotate(&review, tenancy.PathAnnotation, asked.path)
	body, _ := json.Marshal(review) // strings always encode
	r = r.Clone(r.Context())
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	answer, err := a.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	content, err := io.ReadAll(http.MaxBytesReader(nil, answer.Body, maxAnswerBytes))
	if err != nil {
		return nil, err
	}
	answer.Body, asked.answered = io.NopCloser(bytes.NewReader(content)), answer.StatusCode < http.StatusMultipleChoices && json.Valid(content)
	return answer, nil
}
