//! The answer as Parquet. A column has its type if all its values fit that, and is otherwise text.

use std::io;
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::DataType;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use pgpsi_core::{Error, Result};

use super::{Heading, Out, Rows, distinct_names, failed};
use crate::column_type::{ColumnType, Stored, exact_double};
use crate::record::{Field, Kind, Record};

/// About so much is held in memory, and then written as one group of rows.
const GROUP_BYTES: usize = 64 << 20;
/// What a value takes there beside its text.
const FIELD_BYTES: usize = 32;

/// For a column of JSON or of a workbook, in the order in which they are preferred.
const INFERRED: [ColumnType; 5] = [
    ColumnType::BIGINT,
    ColumnType::Double,
    ColumnType::Boolean,
    ColumnType::Date,
    ColumnType::TIMESTAMP,
];

pub fn write(out: Out, heading: &Heading, rows: Rows) -> Result<()> {
    let types = settle_types(heading, rows)?;
    let mut file = open(out, heading, &types).map_err(unwritten)?;
    let (mut columns, mut bytes) = (vec![Record::default(); types.len()], 0);
    rows(&mut |row| {
        for (column, field) in columns.iter_mut().zip(row.fields()) {
            column.push(field.text, field.kind);
        }
        bytes += row.bytes() + row.width() * FIELD_BYTES;
        if bytes >= GROUP_BYTES {
            write_group(&mut file, &types, &mut columns).map_err(unwritten)?;
            bytes = 0;
        }
        Ok(())
    })?;
    if bytes > 0 {
        write_group(&mut file, &types, &mut columns).map_err(unwritten)?;
    }
    file.close().map(drop).map_err(unwritten)
}

fn settle_types(heading: &Heading, rows: Rows) -> Result<Vec<ColumnType>> {
    let candidates = |declared: &Option<ColumnType>| match *declared {
        None => INFERRED.to_vec(),
        Some(declared) if declared != ColumnType::Text && declared.is_storable() => vec![declared],
        Some(_) => Vec::new(),
    };
    let mut candidates: Vec<_> = heading.types.iter().map(candidates).collect();
    if candidates.iter().any(|types| !types.is_empty()) {
        rows(&mut |row| {
            for ((types, declared), field) in
                candidates.iter_mut().zip(&heading.types).zip(row.fields())
            {
                let fits = |candidate: &ColumnType| {
                    candidate.parse(field).is_some()
                        && (declared.is_some() || is(field, *candidate))
                };
                types.retain(|candidate| field.kind == Kind::Null || fits(candidate));
            }
            Ok(())
        })?;
    }
    // Only a column without values is left with them all.
    let settled = |types: &Vec<_>| types.first().copied().filter(|_| types.len() < INFERRED.len());
    Ok(candidates.iter().map(|types| settled(types).unwrap_or(ColumnType::Text)).collect())
}

/// Whether a value has such a type in its own file, and does not only look so.
fn is(field: Field, candidate: ColumnType) -> bool {
    match candidate {
        ColumnType::Boolean => field.truth().is_some(),
        ColumnType::Double => field.kind == Kind::Number && exact_double(field.text).is_some(),
        _ => field.kind == candidate.kind(),
    }
}

fn open<'a>(
    out: Out<'a>,
    heading: &Heading,
    types: &[ColumnType],
) -> Result<SerializedFileWriter<Out<'a>>, ParquetError> {
    let names = distinct_names(&heading.names);
    let fields = names.iter().zip(types).map(|(name, of)| field(name, *of).map(Arc::new));
    let schema = Type::group_type_builder("answer").with_fields(fields.collect::<Result<_, _>>()?);
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    SerializedFileWriter::new(out, Arc::new(schema.build()?), Arc::new(properties))
}

fn field(name: &str, column_type: ColumnType) -> Result<Type, ParquetError> {
    let plain = |physical| {
        Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL)
    };
    let annotated = |physical, logical| plain(physical).with_logical_type(Some(logical));
    let sixteen_bytes =
        |logical| annotated(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(16);
    let integer = |is_wide| if is_wide { Physical::INT64 } else { Physical::INT32 };
    match column_type {
        ColumnType::Text => annotated(Physical::BYTE_ARRAY, LogicalType::String),
        ColumnType::Bytes => plain(Physical::BYTE_ARRAY),
        ColumnType::Uuid => sixteen_bytes(LogicalType::Uuid),
        ColumnType::Boolean => plain(Physical::BOOLEAN),
        ColumnType::Integer { bits, is_signed } => {
            annotated(integer(bits == 64), LogicalType::integer(bits, is_signed))
        }
        ColumnType::Float => plain(Physical::FLOAT),
        ColumnType::Double => plain(Physical::DOUBLE),
        ColumnType::Decimal { precision, scale } => {
            let logical = LogicalType::decimal(scale, precision);
            sixteen_bytes(logical).with_precision(precision).with_scale(scale)
        }
        ColumnType::Date => annotated(Physical::INT32, LogicalType::Date),
        ColumnType::Time(unit) => {
            annotated(integer(unit != TimeUnit::MILLIS), LogicalType::time(false, unit))
        }
        ColumnType::Timestamp { unit, is_utc } => {
            annotated(Physical::INT64, LogicalType::timestamp(is_utc, unit))
        }
    }
    .build()
}

/// Writes the columns, each of which has its values as the fields of a record, and empties them.
fn write_group(
    file: &mut SerializedFileWriter<Out>,
    types: &[ColumnType],
    columns: &mut [Record],
) -> Result<(), ParquetError> {
    /// Writes the values, all of which have to be of this variant.
    macro_rules! put {
        ($writer:ident, $column:expr, $variant:ident($value:ident) => $stored:expr) => {
            put($writer, $column, |value| match value {
                Stored::$variant($value) => Some($stored),
                _ => None,
            })
        };
    }
    let mut group = file.next_row_group()?;
    for (column_type, values) in types.iter().zip(columns) {
        let mut writer = group.next_column()?.expect("the schema has each column");
        let column = (*column_type, &std::mem::take(values));
        match writer.untyped() {
            ColumnWriter::BoolColumnWriter(to) => put!(to, column, Truth(truth) => truth),
            ColumnWriter::Int32ColumnWriter(to) => put!(to, column, Whole(number) => number as i32),
            ColumnWriter::Int64ColumnWriter(to) => put!(to, column, Whole(number) => number),
            ColumnWriter::FloatColumnWriter(to) => put!(to, column, Float(number) => number),
            ColumnWriter::DoubleColumnWriter(to) => put!(to, column, Double(number) => number),
            ColumnWriter::ByteArrayColumnWriter(to) => {
                put!(to, column, Bytes(bytes) => bytes.into_owned().into())
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
                put!(to, column, Bytes(bytes) => bytes.into_owned().into())
            }
            ColumnWriter::Int96ColumnWriter(_) => Err(ParquetError::NYI("writing INT96".into())),
        }?;
        writer.close()?;
    }
    group.close().map(drop)
}

fn put<T: DataType>(
    writer: &mut ColumnWriterImpl<T>,
    (column_type, column): (ColumnType, &Record),
    convert: impl Fn(Stored) -> Option<T::T>,
) -> Result<(), ParquetError> {
    let levels: Vec<i16> = column.fields().map(|field| (field.kind != Kind::Null).into()).collect();
    let present = column.fields().filter(|field| field.kind != Kind::Null);
    let values: Option<Vec<_>> = present.map(|field| convert(column_type.parse(field)?)).collect();
    let values = values.expect("the type was settled by these values");
    writer.write_batch(&values, Some(&levels), None).map(drop)
}

fn unwritten(cause: ParquetError) -> Error {
    failed(io::Error::other(cause))
}
