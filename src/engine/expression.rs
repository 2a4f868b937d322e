//! Evaluates one DataFusion SQL expression. It can reach no table, file or setting.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Schema};
use datafusion_common::arrow::util::display::array_value_to_string;
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DFSchema, DataFusionError, TableReference, plan_err};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::planner::{ContextProvider, ExprPlanner};
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions::datetime::planner::DatetimeFunctionPlanner;
use datafusion_functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::expressions::BinaryExpr;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion_sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::{Error, Result};
use crate::model::now;
use crate::model::value::Value;

type Planned<T> = datafusion_common::Result<T>;

/// The planner recurses once for each operator, so these two keep it within its stack.
const MAX_TOKENS: usize = 2000;
const STACK_BYTES: usize = 128 << 20;

struct Functions {
    by_name: HashMap<String, Arc<ScalarUDF>>,
    planners: Vec<Arc<dyn ExprPlanner>>,
    options: Arc<ConfigOptions>,
}

static FUNCTIONS: LazyLock<Functions> = LazyLock::new(|| {
    let (mut options, mut by_name) = (ConfigOptions::default(), HashMap::new());
    options.execution.time_zone = Some("+00:00".into());
    for function in datafusion_functions::all_default_functions() {
        let function = function.inner().with_updated_config(&options).map_or(function, Arc::new);
        let names = function.aliases().iter().map(String::as_str).chain([function.name()]);
        by_name.extend(names.map(|name| (name.to_owned(), function.clone())));
    }
    let planners: Vec<Arc<dyn ExprPlanner>> = vec![
        Arc::new(CoreFunctionPlanner::default()),
        Arc::new(DatetimeFunctionPlanner),
        Arc::new(UnicodeFunctionPlanner),
    ];
    Functions { by_name, planners, options: Arc::new(options) }
});

impl ContextProvider for Functions {
    fn get_table_source(&self, _: TableReference) -> Planned<Arc<dyn TableSource>> {
        plan_err!("an expression reads no table; a `sql` step does")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.by_name.get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, _: &str) -> Option<Arc<AggregateUDF>> {
        None
    }

    fn get_window_meta(&self, _: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.options
    }

    fn udf_names(&self) -> Vec<String> {
        self.by_name.keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::refused(match error.find_root() {
            DataFusionError::SchemaError(..) => {
                "it names a column, and there are none; write a variable as {pipeline:name} and text as 'text'".into()
            }
            cause => cause.message().lines().next().unwrap_or_default().to_owned(),
        })
    }
}

fn with_room<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let failed = || Error::refused("the expression can't be evaluated");
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.map_err(|_| failed())?.join().map_err(|_| failed())?
    })
}

fn parse(sql: &str) -> Result<sqlparser::ast::Expr> {
    let unreadable = |cause: &dyn std::fmt::Display| Error::refused(format!("the expression can't be read: {cause}"));
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(|error| unreadable(&error))?;
    if tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).count() > MAX_TOKENS {
        return Err(Error::refused(format!("an expression has {MAX_TOKENS} words and signs at most")));
    }
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
    let expression = parser.parse_expr().map_err(|error| unreadable(&error))?;
    let _ = parser.consume_token(&Token::SemiColon);
    match parser.peek_token().token {
        Token::EOF => Ok(expression),
        _ => Err(unreadable(&"more follows its end; write one expression, without SELECT or AS")),
    }
}

fn compile(sql: &str) -> Result<Arc<dyn PhysicalExpr>> {
    let (functions, schema) = (&*FUNCTIONS, DFSchema::empty());
    let planner = SqlToRel::new_with_options(functions, ParserOptions::default().with_parse_float_as_decimal(true));
    let logical = planner.sql_to_expr(parse(sql)?, &schema, &mut PlannerContext::new())?;
    let context = SimplifyContext::builder().with_config_options(functions.options.clone());
    let context = context.with_query_execution_start_time(Some(now())).build();
    let simplifier = ExprSimplifier::new(context.clone());

    // Some functions exist only as rewrites. The full simplifier would also fold arithmetic, which then wraps.
    let rewrite = |expression| match expression {
        Expr::ScalarFunction(call) => Ok(match call.func.simplify(call.args.clone(), &context)? {
            // One function may be rewritten as another that can't run, as `concat('')` is as `concat()`.
            ExprSimplifyResult::Simplified(Expr::ScalarFunction(other)) if other.args.is_empty() => {
                Transformed::no(Expr::ScalarFunction(call))
            }
            ExprSimplifyResult::Simplified(rewritten) => Transformed::yes(rewritten),
            ExprSimplifyResult::Original(_) => Transformed::no(Expr::ScalarFunction(call)),
        }),
        other => Ok(Transformed::no(other)),
    };
    let logical = simplifier.coerce(simplifier.coerce(logical, &schema)?.transform_up(rewrite).data()?, &schema)?;
    let mut properties = ExecutionProps::new();
    properties.mark_start_execution(functions.options.clone());
    let checked = |node: Arc<dyn PhysicalExpr>| {
        Ok(match node.downcast_ref::<BinaryExpr>() {
            Some(binary) => Transformed::yes(Arc::new(binary.clone().with_fail_on_overflow(true)) as _),
            None => Transformed::no(node),
        })
    };
    Ok(create_physical_expr(&logical, &schema, &properties, &Default::default())?.transform_up(checked).data()?)
}

pub fn check_syntax(sql: &str) -> Result<()> {
    with_room(|| parse(sql).map(drop))
}

pub fn evaluate(sql: &str) -> Result<Value> {
    with_room(|| {
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row);
        let array = compile(sql)?.evaluate(&batch.map_err(DataFusionError::from)?)?.into_array(1)?;
        if array.logical_null_count() > 0 {
            return Ok(Value::Null);
        }
        let text = array_value_to_string(&array, 0).map_err(DataFusionError::from)?;
        let value = match array.data_type() {
            DataType::Boolean => Some(Value::Boolean(text == "true")),
            kind if kind.is_numeric() => Value::number(&text),
            DataType::Date32 | DataType::Date64 => Value::date(text.split('T').next().unwrap_or_default()),
            DataType::Timestamp(..) => Value::moment(&text),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::Time32(_) | DataType::Time64(_) => {
                return Ok(Value::Text(text));
            }
            _ => None,
        };
        let problem = || format!("a variable can't hold this {}; cast it to text", array.data_type());
        value.ok_or_else(|| Error::refused(problem()))
    })
}
