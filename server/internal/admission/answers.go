package admission

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
)

// maxReviewBytes has room for an object and its old state. As an answer may be a multiple
// of the question, a row of mutating webhooks could otherwise grow an object without end.
const maxReviewBytes = 4 * registry.MaxBodyBytes

// checkingAnswers is the network's guard, with each answer checked before the stock dispatcher applies its patch.
func (r *Rules) checkingAnswers(stock webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	guarded := r.Webhooks.Admission(stock)
	checked := func(config *rest.Config, err error) (*rest.Config, error) {
		if err == nil {
			config.Wrap(func(next http.RoundTripper) http.RoundTripper { return checkedAnswers{next} })
		}
		return config, err
	}
	return &webhook.AuthenticationInfoResolverDelegator{
		ClientConfigForFunc: func(host string) (*rest.Config, error) { return checked(guarded.ClientConfigFor(host)) },
		ClientConfigForServiceFunc: func(name, namespace string, port int) (*rest.Config, error) {
			return checked(guarded.ClientConfigForService(name, namespace, port))
		},
	}
}

type checkedAnswers struct{ next http.RoundTripper }

// RoundTrip logs a failure with the workspace and object, which the library's own line lacks.
func (c checkedAnswers) RoundTrip(review *http.Request) (*http.Response, error) {
	answer, err := c.call(review)
	failure := err
	if err == nil && answer.StatusCode >= http.StatusBadRequest {
		failure = fmt.Errorf("it answered with status %d", answer.StatusCode)
	}
	if failure != nil {
		klog.FromContext(review.Context()).Error(failure, "A call to an admission webhook failed", "host", review.URL.Host, "path", review.URL.Path)
	}
	return answer, err
}

func (c checkedAnswers) call(review *http.Request) (*http.Response, error) {
	if review.ContentLength > maxReviewBytes {
		return nil, fmt.Errorf("the review is larger than the limit of %d bytes", maxReviewBytes)
	}
	answer, err := c.next.RoundTrip(review)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body) // the network bounds it
	var decoded admissionv1.AdmissionReview
	if err == nil && answer.StatusCode < http.StatusMultipleChoices {
		if err = utiljson.Unmarshal(body, &decoded); err == nil && decoded.Response != nil { // the older version has the same fields
			err = checkPatch(decoded.Response.Patch)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("its answer cannot be used: %w", err)
	}
	answer.Body = io.NopCloser(bytes.NewReader(body))
	return answer, nil
}
