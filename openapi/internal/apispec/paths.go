package apispec

import (
	"net/http"
	"strings"

	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/openapi/internal/models"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// paths renders the resources' operations, by path and then by method.
func paths[Operation any](resources []*apiset.Resource, render func(*operation) Operation) map[string]map[string]Operation {
	all := map[string]map[string]Operation{}
	for _, r := range resources {
		for _, op := range operations(r) {
			if all[op.path] == nil {
				all[op.path] = map[string]Operation{}
			}
			all[op.path][strings.ToLower(op.method)] = render(&op)
		}
	}
	return all
}

func refer(dialect models.Dialect, model string) *spec.Schema {
	if model == "" {
		return nil
	}
	return &spec.Schema{SchemaProps: spec.SchemaProps{Ref: dialect.Ref(model)}}
}

func (op *operation) v2() *spec.Operation {
	out := &spec.Operation{OperationProps: spec.OperationProps{
		ID: op.id, Tags: []string{op.tag}, Description: op.description, Consumes: op.consumes, Produces: op.produces,
		Responses: &spec.Responses{ResponsesProps: spec.ResponsesProps{StatusCodeResponses: map[int]spec.Response{}}},
	}}
	out.Extensions = op.extensions()
	if op.body != "" {
		out.Parameters = append(out.Parameters, spec.Parameter{
			ParamProps: spec.ParamProps{In: "body", Name: "body", Required: op.bodyRequired(), Schema: refer(models.V2, op.body)},
		})
	}
	for _, p := range op.parameters {
		out.Parameters = append(out.Parameters, spec.Parameter{
			ParamProps:   spec.ParamProps{In: p.in, Name: p.name, Required: p.required(), Description: p.description},
			SimpleSchema: spec.SimpleSchema{Type: p.valueType},
		})
	}
	for _, code := range op.codes {
		out.Responses.StatusCodeResponses[code] = spec.Response{
			ResponseProps: spec.ResponseProps{Description: http.StatusText(code), Schema: refer(models.V2, op.reply)},
		}
	}
	return out
}

func (op *operation) v3() *spec3.Operation {
	out := &spec3.Operation{OperationProps: spec3.OperationProps{
		OperationId: op.id, Tags: []string{op.tag}, Description: op.description,
		Responses: &spec3.Responses{ResponsesProps: spec3.ResponsesProps{StatusCodeResponses: map[int]*spec3.Response{}}},
	}}
	out.Extensions = op.extensions()
	if op.body != "" {
		out.RequestBody = &spec3.RequestBody{
			RequestBodyProps: spec3.RequestBodyProps{Required: op.bodyRequired(), Content: content(op.consumes, op.body)},
		}
	}
	for _, p := range op.parameters {
		out.Parameters = append(out.Parameters, &spec3.Parameter{ParameterProps: spec3.ParameterProps{
			In: p.in, Name: p.name, Required: p.required(), Description: p.description, Schema: new(spec.Schema).Typed(p.valueType, ""),
		}})
	}
	for _, code := range op.codes {
		out.Responses.StatusCodeResponses[code] = &spec3.Response{
			ResponseProps: spec3.ResponseProps{Description: http.StatusText(code), Content: content(op.produces, op.reply)},
		}
	}
	return out
}

func content(mediaTypes []string, model string) map[string]*spec3.MediaType {
	byType := map[string]*spec3.MediaType{}
	for _, mediaType := range mediaTypes {
		byType[mediaType] = &spec3.MediaType{MediaTypeProps: spec3.MediaTypeProps{Schema: refer(models.V3, model)}}
	}
	return byType
}
